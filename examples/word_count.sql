-- Counts the words that are typed into a socket. Start the server first, and type lines into it:
--
--   nc -lk 9999
--   PORT=9999 cargo run --release -- run examples/word_count.sql

CREATE SOURCE lines (value STRING) WITH (connector = 'socket', host = '127.0.0.1', port = '${PORT}');

CREATE SINK counts WITH (connector = 'console', output_mode = 'complete');

INSERT INTO counts
SELECT word, count(*) AS n
FROM lines LATERAL VIEW explode(split(lower(value), '\\s+')) AS word
WHERE word != ''
GROUP BY word
ORDER BY n DESC, word;
