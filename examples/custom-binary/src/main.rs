//! All the commands of `rillway`, with one more connector from another crate.

fn main() {
    rillway_cli::main(|connectors| connectors.with(rillway_mailbox::MailboxConnector))
}
