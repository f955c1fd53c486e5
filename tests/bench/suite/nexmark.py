"""Nexmark's queries q0 to q22, as rillway, Spark, Flink and DuckDB spell them."""

import re
from collections.abc import Callable
from dataclasses import replace

from workloads import START

from suite import nexmark_data
from suite.case import Cannot, Case, Query

BID = "auction, bidder, price, channel, url, ts, extra"
TEN_SECONDS = "window(ts, '10 seconds')"
BUCKET = "time_bucket(INTERVAL 10 SECOND, ts)"
WINDOW = "window_start, window_end"
DAY = "date_format(ts, 'yyyy-MM-dd')"
MINUTE = "date_format(ts, 'HH:mm')"
PRICE_BANDS = {"low": "price < 10000", "mid": "price >= 10000 AND price < 1000000", "high": "price >= 1000000"}
VALID_BIDS = "auction a JOIN bid b ON a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires"


def tumble(stream: str) -> str:
    return f"TABLE(TUMBLE(TABLE {stream}, DESCRIPTOR(ts), INTERVAL '10' SECOND))"


def case(
    about: str,
    sql: str | Query,
    spark: Query | Cannot | None = None,
    flink: str | Cannot | None = None,
    duckdb: str | None = None,
) -> Case:
    """An engine without a spelling of its own takes rillway's."""
    query = Query(sql) if isinstance(sql, str) else sql
    dated = query.sql.replace(DAY, "strftime(ts, '%Y-%m-%d')").replace(MINUTE, "strftime(ts, '%H:%M')")
    return Case("", about, {}, query, spark or query, flink or query.sql, duckdb or dated)


def average_by_category() -> Case:
    sql = f"""SELECT category, avg(CAST(top AS DOUBLE)) AS average
              FROM (SELECT a.id, a.category, max(b.price) AS top FROM {VALID_BIDS} GROUP BY a.id, a.category) won
              GROUP BY category"""
    spark = Cannot("it cannot aggregate an aggregate that is still changing")
    return case("average winning price by category", Query(sql, "changelog"), spark)


def hot_items() -> Case:
    counts = "SELECT auction, window, count(*) AS n FROM bid GROUP BY auction, window(ts, '10 seconds', '2 seconds')"
    sql = f"""WITH counts AS ({counts})
              SELECT c.auction, c.window.start AS start, c.n
              FROM counts c JOIN (SELECT window, max(n) AS most FROM counts GROUP BY window) m
              ON c.window = m.window AND c.n >= m.most"""
    flink = f"""WITH counts AS (
                  SELECT auction, {WINDOW}, count(*) AS n
                  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
                  GROUP BY auction, {WINDOW})
                SELECT c.auction, c.window_start, c.n
                FROM counts c JOIN (SELECT {WINDOW}, max(n) AS most FROM counts GROUP BY {WINDOW}) m
                ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.n >= m.most"""
    duckdb = """SELECT auction, time_bucket(INTERVAL 2 SECOND, ts) - to_seconds(2 * k) AS start, count(*) AS n
                FROM bid, range(5) t(k) GROUP BY 1, 2 QUALIFY n = max(n) OVER (PARTITION BY start)"""
    return replace(case("hot items", sql, flink=flink, duckdb=duckdb), closed_after=30)


def average_by_seller() -> Case:
    sql = f"""SELECT seller, id, avg(CAST(top AS DOUBLE)) OVER (
                PARTITION BY seller ORDER BY expires, id ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS average
              FROM (SELECT a.id, a.seller, a.expires, max(b.price) AS top FROM {VALID_BIDS}
                    GROUP BY a.id, a.seller, a.expires) won"""
    return case(
        "average of a seller's last ten sales",
        Query(sql, "changelog"),
        Cannot("it has no `OVER` on streams"),
        Cannot("its `OVER` orders only by a time attribute, which the winning bids lack"),
    )


def highest_bid() -> Case:
    sql = f"""SELECT b.auction, b.bidder, b.price, b.extra, b.window.start AS start
              FROM (SELECT auction, bidder, price, extra, {TEN_SECONDS} AS window FROM bid) b
              JOIN (SELECT window, max(price) AS top FROM bid GROUP BY {TEN_SECONDS}) m
              ON b.window = m.window AND b.price = m.top"""
    flink = f"""SELECT b.auction, b.bidder, b.price, b.extra, b.window_start
                FROM (SELECT * FROM {tumble("bid")}) b
                JOIN (SELECT {WINDOW}, max(price) AS top FROM {tumble("bid")} GROUP BY {WINDOW}) m
                ON b.window_start = m.window_start AND b.window_end = m.window_end AND b.price = m.top"""
    duckdb = f"""SELECT auction, bidder, price, extra, {BUCKET} AS start FROM bid
                 QUALIFY price = max(price) OVER (PARTITION BY start)"""
    return replace(case("highest bid of each window", sql, flink=flink, duckdb=duckdb), closed_after=30)


def new_sellers() -> Case:
    sql = f"""SELECT p.id, p.name, p.window.start AS start
              FROM (SELECT id, name, window FROM person GROUP BY id, name, {TEN_SECONDS}) p
              JOIN (SELECT seller, window FROM auction GROUP BY seller, {TEN_SECONDS}) a
              ON p.id = a.seller AND p.window = a.window"""
    flink = f"""SELECT p.id, p.name, p.window_start
                FROM (SELECT id, name, {WINDOW} FROM {tumble("person")} GROUP BY id, name, {WINDOW}) p
                JOIN (SELECT seller, {WINDOW} FROM {tumble("auction")} GROUP BY seller, {WINDOW}) a
                ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end"""
    duckdb = f"""SELECT id, name, {BUCKET} AS start FROM person
                 WHERE (id, start) IN (SELECT (seller, {BUCKET}) FROM auction)"""
    return replace(case("new people who sell at once", sql, flink=flink, duckdb=duckdb), closed_after=30)


def winning_bids() -> Case:
    item = "item, description, initial_bid, reserve, opened, expires, seller, category, extra"
    rest = f"{item}, bidder, price, bid_at, bid_extra"
    bids = f"""(SELECT a.id, a.item, a.description, a.initial_bid, a.reserve, a.ts AS opened, a.expires, a.seller,
                       a.category, a.extra, b.bidder, b.price, b.ts AS bid_at, b.extra AS bid_extra
                FROM {VALID_BIDS}) bids"""
    sql = f"""SELECT id, {rest} FROM (
                SELECT *, row_number() OVER (PARTITION BY id ORDER BY price DESC, bid_at) AS place FROM {bids}) ranked
              WHERE place = 1"""
    spark = f"""SELECT id, best.* FROM (
                  SELECT id, max_by(struct({rest}), struct(price, -unix_millis(bid_at))) AS best FROM {bids} GROUP BY id)"""
    return case("winning bids", Query(sql, "update", ("id",)), Query(spark, "update", ("id",)))


def sessions() -> Case:
    sql = """SELECT bidder, count(*) AS n, session_window.start AS start, session_window.end AS finish
             FROM bid GROUP BY bidder, session_window(ts, '10 seconds')"""
    flink = f"""SELECT bidder, count(*) AS n, {WINDOW}
                FROM TABLE(SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(ts), INTERVAL '10' SECOND))
                GROUP BY bidder, {WINDOW}"""
    duckdb = """SELECT bidder, count(*) AS n, min(ts) AS start, max(ts) + INTERVAL 10 SECOND AS finish FROM (
                  SELECT *, sum(opens) OVER (PARTITION BY bidder ORDER BY ts) AS visit FROM (
                    SELECT bidder, ts, coalesce(ts - lag(ts) OVER (PARTITION BY bidder ORDER BY ts)
                           > INTERVAL 10 SECOND, true)::INT AS opens FROM bid))
                GROUP BY bidder, visit"""
    return replace(case("bidders' sessions", sql, flink=flink, duckdb=duckdb), closed_after=75)


def by_the_clock() -> Case:
    sql = """SELECT bidder, count(*) AS n, window.start AS start
             FROM (SELECT bidder, current_timestamp() AS seen FROM bid) GROUP BY bidder, window(seen, '10 seconds')"""
    # Flink's windows of processing time are lost when the input ends, so it groups by the clock as the others do.
    flink = """SELECT bidder, count(*) AS n, TO_TIMESTAMP_LTZ(tick * 10, 0) AS window_start
               FROM (SELECT bidder, UNIX_TIMESTAMP() / 10 AS tick FROM bid) GROUP BY bidder, tick"""
    duckdb = f"SELECT bidder, count(*) AS n, {START} AS start FROM bid GROUP BY bidder"
    counts = case("windows of processing time", Query(sql, "update", ("bidder", "start")), flink=flink, duckdb=duckdb)
    return replace(counts, invariant="SELECT bidder, sum(n) FROM answer GROUP BY bidder")


def calculation() -> Case:
    sql = """SELECT auction, bidder, 0.908 * price AS euros,
                    CASE WHEN hour(ts) BETWEEN 8 AND 18 THEN 'day' WHEN hour(ts) <= 6 OR hour(ts) >= 20 THEN 'night'
                         ELSE 'twilight' END AS time_of_day,
                    ts, extra, character_length(extra) - character_length(replace(extra, 'c', '')) AS letters
             FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000"""
    return case("calculation", sql)


def in_bands(name: str, aggregate: Callable[[str], str]) -> str:
    """The aggregate, given its `FILTER`, over all bids and over those of each band of prices."""
    filters = {"all": "", **{band: f" FILTER (WHERE {test})" for band, test in PRICE_BANDS.items()}}
    return ", ".join(f"{aggregate(clause)} AS {band}_{name}" for band, clause in filters.items())


BID_COUNTS = in_bands("bids", lambda clause: f"count(*){clause}")


def distinct_counts(about: str, keys: str, groups: str, key: tuple[str, ...]) -> Case:
    def query(distinct: str) -> Query:
        bidders = in_bands("bidders", lambda clause: distinct.format("bidder", clause))
        auctions = in_bands("auctions", lambda clause: distinct.format("auction", clause))
        return Query(f"SELECT {keys}, {BID_COUNTS}, {bidders}, {auctions} FROM bid GROUP BY {groups}", "update", key)

    # Spark refuses count(DISTINCT …) on a stream.
    return case(about, query("count(DISTINCT {}){}"), spark=query("size(collect_set({}){})"))


def auction_statistics() -> Case:
    sql = f"""SELECT auction, {DAY} AS bid_day, {BID_COUNTS}, min(price) AS lowest, max(price) AS highest,
                     avg(CAST(price AS DOUBLE)) AS average, sum(price) AS total
              FROM bid GROUP BY auction, {DAY}"""
    return case("statistics by auction", Query(sql, "update", ("auction", "bid_day")))


def last_bid() -> Case:
    sql = f"""SELECT {BID} FROM (
                SELECT *, row_number() OVER (PARTITION BY bidder, auction ORDER BY ts DESC) AS place FROM bid) ranked
              WHERE place = 1"""
    spark = """SELECT auction, bidder, latest.* FROM (
                 SELECT auction, bidder, max_by(struct(price, channel, url, ts, extra), ts) AS latest
                 FROM bid GROUP BY auction, bidder)"""
    key = ("auction", "bidder")
    return case("each bidder's last bid", Query(sql, "update", key), Query(spark, "update", key))


def top_bids() -> Case:
    sql = f"""SELECT {BID}, place FROM (
                SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, ts) AS place FROM bid) ranked
              WHERE place <= 10"""
    spark = """SELECT auction, b.bidder, -b.negated AS price, b.channel, b.url, b.ts, b.extra, n + 1 AS place FROM (
                 SELECT auction, collect_list(struct(-price AS negated, ts, bidder, channel, url, extra)) AS bids
                 FROM bid GROUP BY auction)
               LATERAL VIEW posexplode(slice(sort_array(bids), 1, 10)) best AS n, b"""
    return case("top ten bids of each auction", Query(sql, "changelog"), Query(spark, "update", ("auction", "place")))


def channel_ids() -> Case:
    sql = """SELECT auction, bidder, price, channel,
                    CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
                         WHEN 'baidu' THEN '3' ELSE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
             FROM bid WHERE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) <> ''
                         OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')"""
    return case("channel ids, by a regular expression", sql)


def directories() -> Case:
    def sql(function: str, first: int) -> str:
        parts = ", ".join(f"{function}(url, '/', {first + n}) AS dir{n + 1}" for n in range(3))
        return f"SELECT auction, bidder, price, channel, {parts} FROM bid"

    return case("directories of URLs", sql("split_part", 4), flink=sql("split_index", 3))


def queries() -> list[Case]:
    local = """SELECT p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id
               WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')"""
    log = f"SELECT auction, bidder, price, ts, extra, {DAY} AS bid_day, {MINUTE} AS bid_minute FROM bid"
    side = "SELECT auction, bidder, price, ts, label FROM bid JOIN side_input s ON auction % 10000 = s.id"
    expanded = """SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.ts, b.extra, a.item, a.description,
                         a.initial_bid, a.reserve, a.ts AS opened, a.expires, a.seller, a.category, a.extra AS notes
                  FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10"""
    by_channel = f"channel, {DAY} AS bid_day, max({MINUTE}) AS latest"
    channels = distinct_counts("distinct counts by channel", by_channel, f"channel, {DAY}", ("channel", "bid_day"))
    return [
        case("pass through", "SELECT auction, bidder, price, ts, extra FROM bid"),
        case("currency conversion", "SELECT auction, bidder, 0.908 * price AS euros, ts, extra FROM bid"),
        case("selection", "SELECT auction, price FROM bid WHERE auction % 123 = 0"),
        case("local sellers", local),
        average_by_category(),
        hot_items(),
        average_by_seller(),
        highest_bid(),
        new_sellers(),
        winning_bids(),
        case("a log by day and minute", log),
        sessions(),
        by_the_clock(),
        replace(case("join with a table", side), tables={"side_input": nexmark_data.SIDE_INPUT}),
        calculation(),
        distinct_counts("distinct counts by day", f"{DAY} AS bid_day", DAY, ("bid_day",)),
        replace(channels, flink_settings={"table.optimizer.agg-phase-strategy": "ONE_PHASE"}),
        auction_statistics(),
        last_bid(),
        top_bids(),
        case("bids with their auctions", expanded),
        channel_ids(),
        directories(),
    ]


def cases(events: int) -> dict[str, Case]:
    streams = nexmark_data.streams(events)
    named = {}
    for number, query in enumerate(queries()):
        read = re.findall(r"(?:FROM|JOIN) (person|auction|bid)\b", query.rillway.sql)
        named[f"q{number}"] = replace(query, name=f"q{number}", streams={name: (name, streams[name]) for name in read})
    return named
