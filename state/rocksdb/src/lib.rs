#![doc = include_str!("../README.md")]

mod budget;
mod database;
mod disk;
mod layout;
mod recall;
mod sieve;
mod store;
mod strings;
mod time_index;
mod tuning;

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rillway_state::{Backend, Result, Store, TableSpec};

use crate::budget::Budget;
use crate::database::Database;
use crate::store::TieredStore;

/// Makes stores that keep on disk what does not fit in memory.
#[derive(Debug)]
pub struct RocksDbBackend {
    directory: Option<PathBuf>,
    budget: Arc<Budget>,
    /// The stores own the database, so its files go when the last of them does.
    database: Mutex<Weak<Database>>,
}

impl RocksDbBackend {
    /// A backend whose stores take about `memory_bytes` together, and work in a folder of their own in `directory`, or
    /// else in the system's temporary folder. Nothing is touched until the first store is made.
    ///
    /// A state of less than about two fifths of the budget never reaches the disk. With a budget of 0 every write does,
    /// which suits tests. RocksDB itself gets a few megabytes whatever the budget.
    pub fn new(directory: Option<PathBuf>, memory_bytes: usize) -> Self {
        Self { directory, budget: Arc::new(Budget::new(memory_bytes)), database: Mutex::default() }
    }

    fn database(&self) -> Result<Arc<Database>> {
        let mut shared = self.database.lock();
        if let Some(database) = shared.upgrade() {
            return Ok(database);
        }
        let directory = self.directory.clone().unwrap_or_else(std::env::temp_dir);
        let database = Arc::new(Database::new(&directory, Arc::clone(&self.budget))?);
        *shared = Arc::downgrade(&database);
        Ok(database)
    }
}

impl Backend for RocksDbBackend {
    fn create(&self, spec: &TableSpec) -> Result<Box<dyn Store>> {
        Ok(Box::new(TieredStore::new(spec, self.database()?, Arc::clone(&self.budget))?))
    }
}
