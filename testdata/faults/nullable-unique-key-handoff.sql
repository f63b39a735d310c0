-- The target would apply these rows in its own order, and stop on a duplicate that is none.
-- run: --from earliest --writer binlog
-- same: SELECT (SELECT GROUP_CONCAT(id ORDER BY id) FROM d.plain), (SELECT GROUP_CONCAT(id ORDER BY id) FROM d.t)
CREATE DATABASE d;
USE d;
CREATE TABLE plain (id INT NOT NULL, f FLOAT, UNIQUE KEY (id, f)) ENGINE=MyISAM;
CREATE TABLE t (id INT, UNIQUE KEY (id));
INSERT INTO plain VALUES (1, NULL), (2, 0), (3, 0), (4, 0), (4, 1), (5, 0), (5, NULL);
INSERT INTO t VALUES (1), (2), (3), (NULL);
UPDATE plain SET id = id + 1 ORDER BY id DESC;
UPDATE t SET id = id + 1 ORDER BY id DESC;
UPDATE plain SET id = id - 1 ORDER BY id;
