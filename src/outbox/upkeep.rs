//! What the relaying gateway does beside publishing.

use std::sync::Arc;
use std::time::Duration;

use super::{Outbox, session};
use crate::postgres::HeldCursor;

/// However many rows are held, they cost the database one page in this time.
const PAUSE: Duration = Duration::from_millis(500);

const MARKER_CHECK: Duration = Duration::from_secs(600);

pub async fn renew_markers(outbox: Arc<Outbox>) {
    loop {
        let stale = outbox.table.stale_topics().await.inspect_err(|error| outbox.status.warn(error));
        for topic in stale.unwrap_or_default() {
            if let Err(error) = session::renew_marker(&outbox, &topic).await {
                outbox.status.warn(&error);
            }
        }
        tokio::time::sleep(MARKER_CHECK).await;
    }
}

/// Goes round the held rows, to release those that a person has freed, and to count those that are set aside.
pub async fn release_rows(outbox: Arc<Outbox>) {
    let (mut cursor, mut set_aside) = (HeldCursor::default(), 0);
    loop {
        match outbox.table.release(&cursor).await {
            // The same keys may have more, beyond the page.
            Ok(page) if page.released > 0 => continue,
            Ok(page) => {
                set_aside += page.set_aside;
                if page.next.is_none() {
                    outbox.status.handle_set_aside(std::mem::take(&mut set_aside));
                }
                cursor = page.next.unwrap_or_default();
            }
            Err(error) => outbox.status.warn(&error),
        }
        tokio::time::sleep(PAUSE).await;
    }
}
