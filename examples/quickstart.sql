-- Averages a stream of sensor readings over one-second windows, and prints each window as it closes.
--
--   cargo run --release -- run examples/quickstart.sql

-- 1,000 rows a second for five seconds. Without `rows`, the stream goes on until Ctrl-C.
CREATE SOURCE ticks (
  timestamp TIMESTAMP,
  value BIGINT,
  WATERMARK FOR timestamp DELAY '200 milliseconds'
) WITH (connector = 'rate', rows_per_second = 1000, rows = 5000);

CREATE VIEW readings AS
SELECT timestamp,
       element_at(array('attic', 'cellar', 'kitchen'), CAST(value % 3 AS INT) + 1) AS room,
       18 + value % 3 * 2 + sin(value / 700) AS celsius
FROM ticks;

CREATE SINK temperatures WITH (connector = 'console');

-- A window is printed once, when the watermark has passed its end. Add --drain to print the last ones too.
INSERT INTO temperatures
SELECT window.start AS second, room, count(*) AS readings, round(avg(celsius), 1) AS celsius
FROM readings
GROUP BY window(timestamp, '1 second'), room;
