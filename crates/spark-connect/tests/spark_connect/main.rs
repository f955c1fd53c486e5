//! The service, through its port.
