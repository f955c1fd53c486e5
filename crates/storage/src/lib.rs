//! Durable files, local or in an object store, and a faulty twin for tests.
