"""Nexmark's people, auctions and bids, each a pure function of its row number.

Of every 50 events, one is a person, three are auctions and 46 are bids. Events are a millisecond apart, so no two have
the same time and every ranking has one answer. Half of the bids go to the hot auction, and three in four bids and
auctions come from the hot bidder or seller; which those are changes after every 100 auctions or people.
"""

from workloads import START, Stream, pick

from suite.case import Table

EPOCHS = 4
FIRST_ID = 1000
ACTIVE_PEOPLE = 1000
OPEN_AUCTIONS = 100
# Some events name a person or an auction that is yet to come.
LEAD = 10


def one_of(salt: int, choices: str) -> str:
    words = choices.split(",")
    return f"{words}[1 + {pick(salt, len(words))}]"


def text(salt: int, length: int) -> str:
    """Random characters, `length` of them on average."""
    parts = " || ".join(f"md5(i || '-{salt}-{part}')" for part in range(length * 5 // 4 // 32 + 1))
    return f"left({parts}, {length * 3 // 4} + {pick(salt, length // 2 + 1)})"


def price(salt: int) -> str:
    return f"round(100 * pow(10, {pick(salt, 6_000_000)} / 1e6))::BIGINT"


def recent(salt: int, last: str, count: int) -> str:
    return f"greatest({last} + {LEAD} - {pick(salt, count + LEAD)}, 0)"


def skewed(salt: int, one_cold_in: int, hot: str, cold: str) -> str:
    return f"{FIRST_ID} + if({pick(salt, one_cold_in)} > 0, {hot}, {cold})"


def at(event: str) -> str:
    return f"{START} + to_milliseconds({event})"


PERSON_COLUMNS = (
    "id BIGINT, name STRING, email STRING, credit_card STRING, city STRING, state STRING, ts TIMESTAMP, extra STRING"
)
PERSON = f"""
    {FIRST_ID} + i AS id,
    {one_of(0, "Ada,Bo,Chen,Dara,Eli,Femi,Gus,Hana,Ivo,Jo,Kai")} || ' ' ||
        {one_of(1, "Abara,Berg,Costa,Diaz,Endo,Frey,Gill,Holm,Ito")} AS name,
    {text(2, 7)} || '@' || {text(3, 5)} || '.example' AS email,
    printf('%04d %04d %04d %04d', {", ".join(pick(salt, 10_000) for salt in range(4, 8))}) AS credit_card,
    {one_of(8, "Tucson,Fresno,Oakland,Boise,Eugene,Salem,Tacoma,Spokane,Casper,Laramie")} AS city,
    {one_of(9, "AZ,CA,ID,OR,WA,WY")} AS state,
    {at("i * 50")} AS ts, {text(10, 130)} AS extra"""

AUCTION_COLUMNS = (
    "id BIGINT, item STRING, description STRING, initial_bid BIGINT, reserve BIGINT, ts TIMESTAMP, "
    "expires TIMESTAMP, seller BIGINT, category BIGINT, extra STRING"
)
AUCTION_EVENT = "i // 3 * 50 + 1 + i % 3"
# On average an auction lasts as long as it takes for OPEN_AUCTIONS more to open.
AUCTION = f"""
    {FIRST_ID} + i AS id, {text(0, 12)} AS item, {text(1, 50)} AS description,
    {price(2)} AS initial_bid, {price(2)} + {price(3)} AS reserve, {at(AUCTION_EVENT)} AS ts,
    {at(f"{AUCTION_EVENT} + 1 + {pick(4, 2 * OPEN_AUCTIONS * 50 // 3)}")} AS expires,
    {skewed(5, 4, "i // 3 // 100 * 100", recent(6, "i // 3", ACTIVE_PEOPLE))} AS seller,
    10 + {pick(7, 5)} AS category, {text(8, 390)} AS extra"""

BID_COLUMNS = "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, ts TIMESTAMP, extra STRING"
LAST_AUCTION = "(i // 46 * 3 + 2)"
# Half of the bids come through four channels, and the others through 10,000, most of which have an id in their URL.
IS_HOT_CHANNEL = f"{pick(5, 2)} = 0"
CHANNEL = pick(6, 10_000)
BID = f"""
    {skewed(0, 2, f"{LAST_AUCTION} // 100 * 100", recent(1, LAST_AUCTION, OPEN_AUCTIONS))} AS auction,
    {skewed(2, 4, "i // 46 // 100 * 100 + 1", recent(3, "i // 46", ACTIVE_PEOPLE))} AS bidder,
    {price(4)} AS price,
    if({IS_HOT_CHANNEL}, {one_of(7, "Apple,Google,Facebook,Baidu")}, 'channel-' || {CHANNEL}) AS channel,
    'https://www.example.com/' || md5(channel)[1:5] || '/' || md5(channel)[6:9] || '/' || md5(channel)[10:14] ||
        '/item.htm?query=1' || if({IS_HOT_CHANNEL} OR {CHANNEL} % 10 = 0, '', '&channel_id=' || {CHANNEL}) AS url,
    {at("i // 46 * 50 + 4 + i % 46")} AS ts, {text(8, 68)} AS extra"""

SIDE_INPUT = Table("id BIGINT, label STRING", "SELECT i AS id, 'label-' || i AS label FROM range(10000) t(i)")


def streams(events: int) -> dict[str, Stream]:
    people = events // 50 // EPOCHS * EPOCHS
    return {
        "person": Stream("json", people, PERSON_COLUMNS, PERSON, EPOCHS),
        "auction": Stream("json", people * 3, AUCTION_COLUMNS, AUCTION, EPOCHS),
        "bid": Stream("json", people * 46, BID_COLUMNS, BID, EPOCHS),
    }
