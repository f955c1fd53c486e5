//! The answers that are planned and wait to be fetched.

use std::collections::VecDeque;
use std::time::Instant;

use datafusion::physical_plan::SendableRecordBatchStream;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::limits::{TICKET_TIME, TICKETS};

/// An answer has read nothing until it is fetched, so one that waits holds only its plan.
#[derive(Default)]
pub(super) struct Tickets(Mutex<VecDeque<(Uuid, Instant, SendableRecordBatchStream)>>);

impl Tickets {
    /// Keeps `answer`, in place of those that are too old or too many, and gives the ticket that fetches it.
    pub(super) fn issue(&self, answer: SendableRecordBatchStream) -> Vec<u8> {
        let (ticket, mut waiting) = (Uuid::new_v4(), self.0.lock());
        while waiting.len() >= TICKETS || waiting.front().is_some_and(|(_, since, _)| since.elapsed() > TICKET_TIME) {
            waiting.pop_front();
        }
        waiting.push_back((ticket, Instant::now(), answer));
        ticket.as_bytes().to_vec()
    }

    pub(super) fn redeem(&self, ticket: &[u8]) -> Option<SendableRecordBatchStream> {
        let mut waiting = self.0.lock();
        let place = waiting.iter().rposition(|(own, ..)| own.as_bytes() == ticket)?;
        waiting.remove(place).map(|(.., answer)| answer)
    }
}
