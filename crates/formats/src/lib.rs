//! Bytes to and from Arrow record batches, with bad records located.
