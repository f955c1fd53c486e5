//! Source and sink traits, options, the registry, and a test kit for connector authors.
