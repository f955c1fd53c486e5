"""The workloads of `workloads.py` as cases."""

from workloads import CAMPAIGN_COLUMNS, CAMPAIGN_SELECT, STREAMS, WORKLOADS, Workload

from suite.case import Cannot, Case, Query, Table

# Flink's join with a table loses event time, so it comes after the window, where it also has the fewest rows.
FLINK_YAHOO = """
    SELECT campaign_id, window_start, sum(n) AS n FROM (
      SELECT ad_id, window_start, count(*) AS n FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND))
      WHERE event_type = 'view' GROUP BY ad_id, window_start, window_end) e
    JOIN campaigns c ON e.ad_id = c.ad_id GROUP BY campaign_id, window_start"""

ABOUT = {
    "yahoo_parquet": "filter, table join, window",
    "yahoo_json": "the same, from JSON",
    "sliding": "an hour's window every five minutes",
    "sessions": "gaps of 30 seconds",
    "interval_join": "two streams, within a minute",
    "big_state": "totals of 2.5 million keys",
    "small_epochs": "100 epochs of 200 rows",
}
CLOSED_AFTER = {"yahoo_parquet": 30, "yahoo_json": 30, "sliding": 3900, "sessions": 300}
# It measures the cost of an epoch, not of a row.
NOT_THROUGHPUT = "small_epochs"
UNBOUNDED_STATE = "big_state"


def case(work: Workload, name: str = "") -> Case:
    query = Query(work.sql, work.output_mode, ("user_id",) if work.output_mode == "update" else ())
    return Case(
        name,
        ABOUT.get(name, ""),
        {view: (folder, STREAMS[folder]) for view, folder in work.streams.items()},
        rillway=query,
        spark=query,
        flink=FLINK_YAHOO if work.tables else work.flink or Cannot("it has no epochs"),
        duckdb=work.batch,
        tables={table: Table(CAMPAIGN_COLUMNS, CAMPAIGN_SELECT) for table in work.tables},
        # A key seldom comes twice in a mini-batch here, so gathering one only costs.
        flink_settings={"table.exec.mini-batch.enabled": "false"} if name == "big_state" else {},
        closed_after=CLOSED_AFTER.get(name),
    )


CASES = {name: case(work, name) for name, work in WORKLOADS.items()}
