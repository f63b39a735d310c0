-- Every way to spell a column.
CREATE DATABASE h_columns CHARACTER SET latin2;
USE h_columns;
CREATE TABLE numbers (a INTEGER(5) ZEROFILL, b INT1, c INT2 SIGNED, d INT3, e INT4, f INT8, g MIDDLEINT, h BOOL, i SERIAL,
  j DEC, k NUMERIC(7), l FIXED(9,3) UNSIGNED, m FLOAT(24), n FLOAT(25), o FLOAT(7,2), p REAL, q DOUBLE PRECISION(9,4),
  r FLOAT4, s FLOAT8, t BIT, u BIT(64) DEFAULT b'1', v YEAR(4), w DECIMAL(0), 1st INT DEFAULT -1, 1e INT DEFAULT +1e3, $x FLOAT DEFAULT .5e-1NOT NULL);
CREATE TABLE strings (a CHAR, b CHARACTER VARYING(5), c NCHAR(3), d NATIONAL VARCHAR(4), e NVARCHAR(2), f NCHAR VARYING(2),
  g LONG, h LONG VARCHAR, i LONG VARBINARY, j TEXT(100), k TEXT(100) CHARSET utf8mb4, l BLOB(70000), m CHAR(3) BINARY,
  n CHAR(3) ASCII, o CHAR(3) UNICODE BINARY, p CHAR(3) BYTE, q VARCHAR(3) CHARSET binary, r TINYTEXT CHAR SET binary,
  s CHAR(2) COLLATE utf8_bin, t CHAR(2) NOT NULL DEFAULT 'a' 'b' COLLATE 'utf8mb4_bin', u BINARY, v CHAR(0), w CHAR(2) BINARY CHARSET utf8mb4,
  x CHAR(4) DEFAULT _latin1 x'41', y CHAR(4) DEFAULT N'a', z CHAR(4) DEFAULT _utf8mb4 0x41 UNIQUE,
  ab CHAR(1) CHARSET koi8r, ac TEXT(0), ad NATIONAL CHAR VARYING(3) BINARY);
CREATE TABLE both_ways (a CHAR(3) BINARY COLLATE latin2_czech_cs);
CREATE TABLE bytes (a CHAR(2) COLLATE binary);
CREATE TABLE members (a ENUM('x ', "y""", 'it''s', 'a\\b', 'c\%', '', 'n\nl') DEFAULT 'x', b SET('a', 0x62, x'63', b'1100100'),
  c ENUM('é', '😀') CHARSET utf8mb4, d ENUM('a ', 'b') CHARSET binary);
CREATE TABLE times (a DATE DEFAULT '2020-01-01', b TIME(3), c DATETIME(6) DEFAULT NOW(6) ON UPDATE CURRENT_TIMESTAMP(6),
  d TIMESTAMP NULL, e TIMESTAMP(0) NOT NULL DEFAULT LOCALTIME, f DATETIME ON UPDATE NOW());
CREATE TABLE shapes (a GEOMETRY NOT NULL /*!80003 SRID 4326 */, b POINT NOT NULL, c MULTIPOLYGON, d GEOMETRYCOLLECTION, e JSON,
  SPATIAL KEY (a), f TEXT, FULLTEXT (f) WITH PARSER ngram);
ALTER TABLE shapes ADD KEY (b);
CREATE TABLE computed (a INT, b INT AS (a + 1), c VARCHAR(9) COLLATE latin1_bin GENERATED ALWAYS AS (concat(')', a)) STORED NOT NULL UNIQUE COMMENT 'x,y',
  d INT CHECK (d > 0), e INT REFERENCES numbers (i) ON DELETE SET NULL, f INT COLUMN_FORMAT FIXED STORAGE DISK, CHECK (a IN (1, 2)));
CREATE TABLE newer (a INT INVISIBLE, b INT DEFAULT (a + 1), c JSON DEFAULT (json_array()), d INT CONSTRAINT positive CHECK (d > 0) NOT ENFORCED NOT NULL,
  e INT DEFAULT (NULL), f INT SECONDARY_ENGINE_ATTRIBUTE = '' NOT SECONDARY, KEY ((a + 1)), UNIQUE ((b * 2), d DESC), KEY ((cast(c AS UNSIGNED ARRAY))) INVISIBLE);
ALTER TABLE newer ALTER a SET VISIBLE, ALTER COLUMN b SET INVISIBLE, ALTER d SET DEFAULT (1 + 1), ALTER e DROP DEFAULT, ALTER CHECK positive ENFORCED;
ALTER TABLE newer DROP CONSTRAINT positive, DROP CONSTRAINT functional_index_2, ALTER INDEX functional_index_3 VISIBLE;
CREATE TABLE mixed_key (a INT, b INT, UNIQUE (a, (b + 1)), KEY (a));
ALTER TABLE mixed_key DROP KEY functional_index;
/*!90000 CREATE TABLE vectors (a VECTOR, b VECTOR(3)) */;
CREATE TABLE keywords (comment INT, engine INT, remove INT, partitioning INT, first INT, after INT, charset INT, algorithm INT, type INT, serial INT, KEY type (type));
ALTER TABLE keywords DROP comment, MODIFY first INT AFTER after, CHANGE serial `primary` INT UNIQUE FIRST, DROP algorithm, ADD INDEX x TYPE BTREE (engine);

-- Character sets are inherited.
CREATE TABLE inherit (a CHAR(1), b TEXT, c TINYTEXT, d MEDIUMTEXT, e BLOB, f ENUM('a'), g VARCHAR(100), KEY (b(10))) COLLATE latin1_bin;
ALTER TABLE inherit ADD h CHAR(1), MODIFY a CHAR(2), DEFAULT CHARSET = utf8;
ALTER TABLE inherit CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin, ADD i TEXT, ADD j CHAR(1) CHARSET ascii;
ALTER TABLE inherit CONVERT TO CHARACTER SET DEFAULT;
ALTER TABLE inherit CONVERT TO CHARSET utf8mb4;
ALTER TABLE inherit CONVERT TO CHARACTER SET binary;
ALTER DATABASE COLLATE ascii_bin;
CREATE TABLE later (a CHAR(1)) ENGINE = heap, COMMENT 'PARTITION BY' ROW_FORMAT = FIXED;
ALTER SCHEMA h_columns DEFAULT CHARSET utf8mb4 /*!80016 ENCRYPTION 'N' */;
ALTER TABLE later ENGINE myisam MAX_ROWS = 5;
CREATE TABLE merged (a CHAR(1)) ENGINE = MERGE UNION = (later) INSERT_METHOD = LAST COLLATE ascii_bin;
/*!80011 SET default_collation_for_utf8mb4 = utf8mb4_general_ci */;
CREATE TABLE older (a CHAR(1) CHARSET utf8mb4, b CHAR(1)) CHARSET utf8mb4;
SET collation_server = greek_bin;
CREATE DATABASE h_greek;
CREATE DATABASE IF NOT EXISTS h_greek CHARSET ascii;
CREATE TABLE h_greek.t (a CHAR(1));

-- The session changes what the words mean.
SET SESSION sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES';
CREATE TABLE "quo""ted" ("a b" REAL, c ENUM('a\', 'b'), d VARCHAR(70000), e VARBINARY(70000), f VARCHAR(20000));
SET SESSION sql_mode = '';
SET explicit_defaults_for_timestamp = OFF;
CREATE TABLE stamps (a TIMESTAMP, b TIMESTAMP, c TIMESTAMP NULL, d TIMESTAMP AS (c));
ALTER TABLE stamps ADD e TIMESTAMP(3) FIRST, ADD f TIMESTAMP NOT NULL;
SET explicit_defaults_for_timestamp = ON;
CREATE TABLE /* a; */ commented ( # b,
  a INT, -- c INT,
  /*!99999 d INT, */ /*!50100 e INT, */ /*! f INT DEFAULT 1, */ g INT /*+ h */);
CREATE TABLE copied (z INT KEY) SELECT a, 'x' AS b, 1.5 AS c FROM commented WHERE 0;
CREATE TABLE IF NOT EXISTS commented (other INT);
/*!80030 SET sql_generate_invisible_primary_key = ON */;
CREATE TABLE generated_key (a INT);
CREATE TABLE generated_like LIKE commented;
