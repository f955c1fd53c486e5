//! Windows that SQL cannot make: every three rows of a key, and a shopping trip that ends at the checkout, shown early
//! as it grows and with returned items evicted.

use rillway::functions::col;
use rillway::processor::windows::{
    Assigner, Close, CountWindows, CustomWindows, Decision, Event, Evictor, Firing, Place, Tally, Window, WindowTrigger,
};
use rillway::processor::{UserResult, read_rows, write_rows};
use rillway::{Registry, RunOptions, Session, Settings, Trigger};
use rillway_basic::MemoryConnector;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Scan {
    shopper: String,
    action: String,
    cents: i64,
}

#[derive(Serialize)]
struct Total {
    timing: String,
    cents: i64,
}

/// One open-ended window for each shopper, which fires after every second scan and ends at the checkout.
struct Trip;

impl Assigner<Scan> for Trip {
    fn assign(&self, _scan: &Scan, _place: Place) -> UserResult<Vec<Window>> {
        Ok(vec![Window { label: "trip".to_owned(), start: 0, end: 0, close: Close::ByTrigger }])
    }
}

impl WindowTrigger<Scan> for Trip {
    fn decide(&self, event: Event<'_, Scan>, _window: &Window, tally: &Tally) -> Decision {
        let close = !matches!(event, Event::Row(scan) if scan.action != "checkout");
        Decision { fire: close || tally.new_rows == 2, close, ..Decision::default() }
    }
}

impl Evictor<Scan> for Trip {
    fn before(&self, scans: &mut Vec<Scan>, _window: &Window) {
        while let Some(place) = scans.iter().position(|scan| scan.action == "return") {
            let cents = scans.remove(place).cents;
            scans.iter().position(|scan| scan.cents == cents).map(|bought| scans.remove(bought));
        }
    }
}

fn total(firing: Firing<'_>, scans: &[Scan]) -> Vec<Total> {
    vec![Total { timing: format!("{:?}", firing.timing), cents: scans.iter().map(|scan| scan.cents).sum() }]
}

#[tokio::main]
async fn main() -> UserResult {
    let memory = MemoryConnector::default();
    let session = Session::new(Registry::default().with(memory.clone()), Settings::default())?;
    let scans = session.read_stream("scans").connector("memory").schema("shopper STRING, action STRING, cents BIGINT");
    let scans = scans.option("max_rows_per_epoch", 2).load().await?;
    let rows = [("buy", 250), ("buy", 900), ("buy", 120), ("return", 900), ("checkout", 0)];
    let rows = rows.map(|(action, cents)| Scan { shopper: "ana".to_owned(), action: action.to_owned(), cents });
    memory.push("scans", write_rows(&scans.schema(), &rows)?);

    let mut options = RunOptions::default();
    (options.trigger, options.drain) = (Trigger::AvailableNow, true);
    let cases = [
        ("threes", CustomWindows::new(CountWindows::tumbling(3)), vec![("OnTime", 1270), ("OnTime", 900)]),
        (
            "trips",
            CustomWindows::new(Trip).trigger(Trip).evictor(Trip),
            vec![("Early", 1150), ("Early", 370), ("OnTime", 370)],
        ),
    ];
    for (name, windows, expected) in cases {
        let windowed = windows.apply(|_shopper: &String, firing, scans| Ok(total(firing, scans)));
        let totals =
            scans.clone().group_by_key(name, [col("shopper")]).process("timing STRING, cents BIGINT", windowed)?;
        totals.write_stream(name).connector("memory").start(&options).await?.await_termination().await?;

        let mut firings: Vec<(String, i64)> = Vec::new();
        for batch in memory.rows(name).ok_or("the sink was not opened")?.1 {
            firings.extend(read_rows::<(String, i64)>(&batch)?);
        }
        println!("{name}: {firings:?}");
        assert!(firings.iter().map(|(timing, cents)| (timing.as_str(), *cents)).eq(expected));
    }
    Ok(())
}
