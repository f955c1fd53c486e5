-- Counts visits by country as JSON files arrive, and keeps the whole result in one Parquet file.
--
--   cargo run --release -- run examples/country_counts.sql --checkpoint examples/out/checkpoint
--
-- While it runs, add a file to examples/data/visits, and examples/out/country_counts/result.parquet is replaced.
-- Ctrl-C stops it, and the next run goes on from there. With --trigger available-now it ends by itself.

CREATE SOURCE visits (time TIMESTAMP, country STRING, page STRING)
  WITH (connector = 'file', path = 'examples/data/visits', format = 'json');

CREATE SINK counts
  WITH (connector = 'file', path = 'examples/out/country_counts', format = 'parquet', output_mode = 'complete');

INSERT INTO counts
SELECT country, count(*) AS visits
FROM visits
GROUP BY country
ORDER BY visits DESC, country;
