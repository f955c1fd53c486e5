//! Custom windows as a processor. Each window has a tally, a list of rows, and timers that an agenda maps back to it.

use std::marker::PhantomData;
use std::time::Duration;

use rillway_connector::EventTime;
use rillway_time::duration_micros;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Assigner, Close, Event, Evictor, Firing, Place, Tally, Timing, Triggers, Window, WindowTrigger};
use crate::processor::{Context, ListState, MapState, State, StatefulProcessor, Timer, UserResult, ValueState};

const ROW_COUNT: ValueState<u64> = ValueState::new("row count");
const TALLIES: MapState<Window, Tally> = MapState::new("windows");
const END_OF_STREAM: Timer = Timer::EventTime(EventTime::MAX);

/// How rows are windowed. By default a window fires once, when it is complete.
pub struct CustomWindows<Row> {
    assigner: Box<dyn Assigner<Row>>,
    trigger: Box<dyn WindowTrigger<Row>>,
    evictors: Vec<Box<dyn Evictor<Row>>>,
    lateness: i64,
}

impl<Row: 'static> CustomWindows<Row> {
    /// The windows that `assigner` makes.
    pub fn new(assigner: impl Assigner<Row>) -> Self {
        Self { assigner: Box::new(assigner), trigger: Box::new(Triggers::default()), evictors: Vec::new(), lateness: 0 }
    }

    /// Sets when windows fire.
    #[must_use]
    pub fn trigger(self, trigger: impl WindowTrigger<Row>) -> Self {
        Self { trigger: Box::new(trigger), ..self }
    }

    /// Adds an evictor. They run in the order that they were added.
    #[must_use]
    pub fn evictor(mut self, evictor: impl Evictor<Row>) -> Self {
        self.evictors.push(Box::new(evictor));
        self
    }

    /// Keeps a window of event time for late rows until the watermark is this far past its close.
    #[must_use]
    pub fn allowed_lateness(self, lateness: Duration) -> Self {
        Self { lateness: duration_micros(lateness), ..self }
    }

    /// The processor that calls `function` with the rows of each firing. A window without rows never fires.
    pub fn apply<K, O, F>(self, function: F) -> Windowed<K, Row, O, F>
    where
        F: Fn(&K, Firing<'_>, &[Row]) -> UserResult<Vec<O>>,
    {
        Windowed { windows: self, function, types: PhantomData }
    }
}

/// [`CustomWindows`] with their window function.
pub struct Windowed<K, Row, O, F> {
    windows: CustomWindows<Row>,
    function: F,
    types: PhantomData<fn(K) -> O>,
}

/// The windows that wait for `timer`.
fn agenda(timer: Timer) -> MapState<Window, ()> {
    MapState::named(match timer {
        Timer::EventTime(time) => format!("due at {}", time.0),
        Timer::ProcessingTime(time) => format!("woken at {}", time.0),
    })
}

fn schedule(state: &mut State<'_>, timer: Timer, window: &Window) -> UserResult {
    state.set_timer(timer);
    agenda(timer).insert(state, window, &())
}

fn rows_of<Row>(window: &Window) -> UserResult<ListState<Row>> {
    Ok(ListState::named(format!("rows of {}", serde_json::to_string(window)?)))
}

impl<K, Row, O, F> Windowed<K, Row, O, F>
where
    Row: Serialize + DeserializeOwned + 'static,
    F: Fn(&K, Firing<'_>, &[Row]) -> UserResult<Vec<O>>,
{
    /// When `window` is complete, and when it is forgotten.
    fn deadlines(&self, window: &Window) -> [EventTime; 2] {
        match window.close {
            Close::At(time) => [time, EventTime(time.0.saturating_add(self.windows.lateness))],
            Close::AfterRows(_) | Close::ByTrigger => [EventTime::MAX; 2],
        }
    }

    fn add(&self, key: &K, row: &Row, window: &Window, context: &mut Context<'_, O>) -> UserResult {
        let [complete, forgotten] = self.deadlines(window);
        let mut tally = match TALLIES.get(context, window)? {
            Some(tally) => tally,
            None => {
                let is_complete = complete <= context.watermark();
                schedule(context, Timer::EventTime(if is_complete { forgotten } else { complete }), window)?;
                Tally { is_complete, ..Tally::default() }
            }
        };
        rows_of(window)?.push(context, row)?;
        (tally.rows, tally.new_rows) = (tally.rows + 1, tally.new_rows + 1);
        let is_full = matches!(window.close, Close::AfterRows(rows) if tally.rows >= rows);
        let event = match (is_full, tally.is_complete) {
            (true, _) => Event::Complete,
            (false, true) => Event::LateRow(row),
            (false, false) => Event::Row(row),
        };
        self.react(key, event, window, tally, is_full, context)
    }

    /// Does what the trigger says of `event`, and then stores the window, or with `ends` forgets it.
    fn react(
        &self,
        key: &K,
        event: Event<'_, Row>,
        window: &Window,
        mut tally: Tally,
        ends: bool,
        context: &mut Context<'_, O>,
    ) -> UserResult {
        let is_completion = matches!(event, Event::Complete);
        let (decision, list) = (self.windows.trigger.decide(event, window, &tally), rows_of::<Row>(window)?);
        if decision.fire {
            let timing = match (tally.is_complete, is_completion || decision.close) {
                (true, _) => Timing::Late,
                (false, true) => Timing::OnTime,
                (false, false) => Timing::Early,
            };
            let mut rows = list.get(context)?;
            self.windows.evictors.iter().for_each(|evictor| evictor.before(&mut rows, window));
            if !rows.is_empty() {
                (self.function)(key, Firing { window, timing, index: tally.firings }, &rows)?
                    .into_iter()
                    .for_each(|row| context.emit(row));
                tally.firings += 1;
            }
            self.windows.evictors.iter().for_each(|evictor| evictor.after(&mut rows, window));
            if !self.windows.evictors.is_empty() {
                list.set(context, &rows)?;
            }
            tally.new_rows = 0;
        }
        tally.is_complete |= is_completion;
        if ends || decision.close {
            return self.forget(window, &tally, context);
        }
        if decision.purge {
            list.clear(context)?;
        }
        if let Some(wait) = decision.wake_in.filter(|_| tally.wakes_at.is_none()) {
            let time = EventTime(context.processing_time().0.saturating_add(wait.as_micros().try_into()?));
            schedule(context, Timer::ProcessingTime(*tally.wakes_at.insert(time)), window)?;
        }
        TALLIES.insert(context, window, &tally)
    }

    fn forget(&self, window: &Window, tally: &Tally, state: &mut State<'_>) -> UserResult {
        let timers =
            self.deadlines(window).map(Timer::EventTime).into_iter().chain(tally.wakes_at.map(Timer::ProcessingTime));
        for timer in timers {
            agenda(timer).remove(state, window)?;
            // A timer with a time of its own frees itself soon. The one for the end of the stream would stay.
            if timer == END_OF_STREAM
                && !self.windows.assigner.counts_rows()
                && agenda(timer).entries(state)?.is_empty()
            {
                state.cancel_timer(timer);
            }
        }
        rows_of::<Row>(window)?.clear(state)?;
        TALLIES.remove(state, window)
    }
}

impl<K, Row, O, F> StatefulProcessor for Windowed<K, Row, O, F>
where
    K: DeserializeOwned + 'static,
    Row: Serialize + DeserializeOwned + 'static,
    O: Serialize + 'static,
    F: Fn(&K, Firing<'_>, &[Row]) -> UserResult<Vec<O>> + Send + Sync + 'static,
{
    type Key = K;
    type Input = Row;
    type Initial = ();
    type Output = O;

    const TAKES_LATE_ROWS: bool = true;

    fn on_rows(&self, key: &K, rows: Vec<Row>, context: &mut Context<'_, O>) -> UserResult {
        let assigner = &self.windows.assigner;
        if assigner.needs_time() && !context.has_event_time {
            return Err("its windows go by event time, but it was given none".into());
        }
        let (first, counts) = (ROW_COUNT.get(context)?.unwrap_or(0), assigner.counts_rows());
        for ((row, time), index) in rows.iter().zip(context.row_times().to_vec()).zip(first..) {
            let mut windows = assigner.assign(row, Place { index: if counts { index } else { 0 }, time })?;
            windows.sort();
            windows.dedup();
            let (open, gone): (Vec<_>, Vec<_>) =
                windows.iter().partition(|window| self.deadlines(window)[1] > context.watermark());
            context.count_late(u64::from(!gone.is_empty()));
            open.into_iter().try_for_each(|window| self.add(key, row, window, context))?;
        }
        if counts {
            context.set_timer(END_OF_STREAM);
            ROW_COUNT.set(context, &(first + rows.len() as u64))?;
        }
        Ok(())
    }

    fn on_timer(&self, key: &K, timer: Timer, context: &mut Context<'_, O>) -> UserResult {
        let mut windows = agenda(timer).entries(context)?;
        windows.sort();
        agenda(timer).clear(context)?;
        for (window, ()) in &windows {
            let Some(mut tally) = TALLIES.get(context, window)? else { continue };
            let [complete, forgotten] = self.deadlines(window);
            match timer {
                Timer::ProcessingTime(_) => {
                    tally.wakes_at = None;
                    self.react(key, Event::Woken, window, tally, false, context)?;
                }
                Timer::EventTime(_) if tally.is_complete => self.forget(window, &tally, context)?,
                Timer::EventTime(_) => {
                    if forgotten > complete {
                        schedule(context, Timer::EventTime(forgotten), window)?;
                    }
                    self.react(key, Event::Complete, window, tally, forgotten == complete, context)?;
                }
            }
        }
        if timer == END_OF_STREAM {
            ROW_COUNT.clear(context);
        }
        Ok(())
    }
}
