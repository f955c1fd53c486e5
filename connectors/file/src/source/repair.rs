//! Where a repair puts a file source.

use std::sync::Arc;

use rillway_connector::versioned::Versioned;
use rillway_connector::{Budget, Cursor, Error, Move, Position, Result};

use super::Shared;
use super::cursor::FileCursor;
use super::logged::Ledger;

pub(super) async fn moved(source: &Arc<Shared>, position: &Position, to: &Move) -> Result<Position> {
    let mut ledger = Ledger::from_json(&position.0)?;
    for name in Vec::from_iter(ledger.files.iter().filter(|(_, seen)| !seen.complete).map(|(name, _)| name.clone())) {
        if source.place.root.stat(&name).await?.is_none() {
            ledger.files.remove(&name);
        }
    }
    match to {
        Move::PastLoss => Ok(Position(ledger.to_json())),
        Move::Earliest => Ok(Position(Ledger { path: ledger.path, ..Ledger::default() }.to_json())),
        Move::Latest => {
            let mut cursor = FileCursor::new(Arc::clone(source), Some(&Position(ledger.to_json())), None)?;
            cursor.freeze().await?;
            while cursor.next(Budget::Unlimited).await?.is_some() {}
            Ok(cursor.position())
        }
        _ => Err(Error::Invalid(format!(
            "the source `{}` reads files, which have no offsets or times to go to. Use --skip-lost, or --offsets with \
             earliest or latest",
            source.name
        ))),
    }
}
