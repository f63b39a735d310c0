-- The target would take JSON values that compare equal for no change, and keep the old ones.
-- run: --from earliest --writer sql
-- same: SELECT id, CAST(doc AS CHAR), JSON_TYPE(doc), changed FROM d.t ORDER BY id
-- same: SELECT id, MD5(doc), JSON_TYPE(doc) FROM d.plain ORDER BY id
CREATE DATABASE d;
USE d;
CREATE TABLE t (id INT PRIMARY KEY, doc JSON, changed TIMESTAMP DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP, CHECK (id < 4 OR JSON_TYPE(doc) = 'OBJECT'));
CREATE TABLE plain (id INT PRIMARY KEY, doc JSON);
INSERT INTO t (id, doc) VALUES (1, '1.0'), (2, '{"a": [2]}'), (3, CAST(1.5 AS JSON)), (4, '{"same": 1}');
INSERT INTO plain SELECT id, doc FROM t;
INSERT INTO plain VALUES (5, JSON_ARRAY(1, REPEAT('x', 600000)));
SET binlog_row_image = MINIMAL;
UPDATE plain SET doc = '1' WHERE id = 1;
UPDATE plain SET doc = '{"a": [2.0]}' WHERE id = 2;
UPDATE plain SET doc = CAST(1.5e0 AS JSON) WHERE id = 3;
UPDATE plain SET doc = JSON_ARRAY(1e0, REPEAT('x', 600000)) WHERE id = 5;
UPDATE t SET doc = '1', changed = '2020-01-01' WHERE id = 1;
UPDATE t SET doc = '{"same": 1}', changed = '2020-01-01' WHERE id = 4;
