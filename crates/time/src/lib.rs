//! Dates, instants and durations to and from text, as Spark spells them.
