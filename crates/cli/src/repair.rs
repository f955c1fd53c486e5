//! `rillway repair`.

use clap::{ArgGroup, Args};
use indicatif::MultiProgress;
use rillway::connector::Move;
use rillway::{EventTime, Result};
use rillway_time::{Zone, parse_timestamp};

use crate::rollback::Target;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("what").required(true).args(["skip_lost", "offsets", "timestamp", "watermark"]))]
pub(crate) struct Repair {
    #[command(flatten)]
    target: Target,
    /// The source to repair, if the query has several
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Move the source past what is gone unread: expired offsets, a recreated topic, a vanished file
    #[arg(long)]
    skip_lost: bool,
    /// Move it to earliest, to latest, or to offsets such as '{"orders": {"0": 450}}'
    #[arg(long, value_name = "OFFSETS")]
    offsets: Option<String>,
    /// Move it to its first input of this time or later
    #[arg(long, value_name = "TIME", value_parser = time)]
    timestamp: Option<EventTime>,
    /// Lower the watermark to this time, such as '2026-01-31 10:00:00'. Without a zone it is in UTC
    #[arg(long, value_name = "TIME", value_parser = time)]
    watermark: Option<EventTime>,
}

pub(crate) async fn repair(arguments: Repair, bars: &MultiProgress) -> Result<()> {
    let Repair { target, source, offsets, timestamp, watermark, .. } = arguments;
    let offsets = offsets.map(|text| match text.trim().to_lowercase().as_str() {
        "earliest" => Move::Earliest,
        "latest" => Move::Latest,
        _ => Move::Offsets(text),
    });
    let repair = match (watermark, offsets.or(timestamp.map(Move::Time))) {
        (Some(to), _) => rillway::Repair::Watermark { source, to },
        (None, to) => rillway::Repair::Offsets { source, to: to.unwrap_or(Move::PastLoss) },
    };
    let query = target.open(bars).await?;
    let what = query.repair(&repair).await?;
    crate::output::write(format!("{}: {what}\n", query.name()).as_bytes()).map(drop)
}

fn time(text: &str) -> Result<EventTime, String> {
    let utc = Zone::parse("UTC").map_err(|error| error.to_string())?;
    parse_timestamp(text.as_bytes(), &utc)
        .map(EventTime)
        .ok_or_else(|| "write it like '2026-01-31 10:00:00'".to_owned())
}
