-- Writes sample.binlog, on a server with binlog_checksum=NONE and binlog_row_metadata=FULL.
CREATE DATABASE s;
USE s;
CREATE TABLE t (id INT PRIMARY KEY, n BIGINT UNSIGNED, d DECIMAL(20,4), f FLOAT, c CHAR(3), b BLOB,
  e ENUM('x','y'), z SET('p','q'), k BIT(9), y YEAR, da DATE, ti TIME(3), dt DATETIME(6), ts TIMESTAMP(1) NULL,
  j JSON, KEY ((CAST(j->'$.a' AS UNSIGNED ARRAY)))) PARTITION BY HASH (id) PARTITIONS 3;
INSERT INTO t VALUES (1, 2, -3.5, 0.1, 'é', x'00ff', 'y', 'p,q', 300, 2024, '2024-02-29', '-01:02:03.4',
  '2024-01-02 03:04:05.678901', '2024-01-02 03:04:05.6',
  JSON_OBJECT('a', JSON_ARRAY(1, 70000), 'b', 1.50, 'c', DATE'2024-01-02', 'd', 'some text', 'e', 1e0, 'f', x'01'));
SET binlog_row_value_options = PARTIAL_JSON, binlog_row_image = MINIMAL;
UPDATE t SET j = JSON_REMOVE(JSON_SET(j, '$.d', 'less'), '$.e'), id = 2;
SET gtid_next = 'AUTOMATIC:tag';
XA START 'x'; INSERT INTO t (id) VALUES (3); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
SET gtid_next = 'AUTOMATIC', binlog_transaction_compression = ON;
DELETE FROM t;
CREATE TABLE u SELECT 1 AS a;
