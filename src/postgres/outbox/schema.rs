//! The outbox's three tables, which are a stored format. The application creates that of the rows as `docs/outbox.md`
//! says, and the first gateway adds the two in `state.sql`.

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::config::OutboxConfig;
use crate::error::{Error, Reason, Result};
use crate::postgres::{check_format, failed, unavailable};

const COLUMNS: [&str; 8] = [
    "id bigint NOT NULL",
    "topic text NOT NULL",
    "key bytea",
    "value bytea",
    "headers bytea[]",
    "created_at timestamp with time zone NOT NULL",
    "held boolean NOT NULL",
    "error text",
];

const DESCRIBE_ROWS: &str = "
    SELECT relnamespace::regnamespace::text,
        ARRAY(
            SELECT format('%s %s%s', attname, atttypid::regtype, CASE WHEN attnotnull THEN ' NOT NULL' END)
            FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0),
        relkind IN ('r', 'p') AND relpersistence = 'p',
        NOT row_security_active(oid),
        has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'UPDATE')
            AND has_table_privilege(oid, 'DELETE')
    FROM pg_class WHERE oid = to_regclass($1)";

const HAS_ORDERED_IDS: &str = "
    SELECT FROM pg_sequence
    WHERE seqrelid = pg_get_serial_sequence($1, 'id')::regclass AND seqcache = 1 AND seqincrement > 0 AND NOT seqcycle";

const DESCRIBE_STATE: &str = "
    SELECT relnamespace::regnamespace::text, coalesce(obj_description(oid, 'pg_class'), ''),
        has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'INSERT')
            AND has_table_privilege(oid, 'UPDATE')
    FROM pg_class WHERE oid IN (to_regclass($1), to_regclass($2))";

/// The tables' names, quoted for SQL.
pub struct Tables {
    pub rows: String,
    pub relay: String,
    pub batches: String,
    /// Without its schema, and not quoted.
    name: String,
}

impl Tables {
    pub fn new(config: &OutboxConfig) -> Self {
        let (schema, name) = config.schema_and_name();
        Self::in_schema(schema.map(quote).as_deref(), name)
    }

    fn in_schema(quoted: Option<&str>, name: &str) -> Self {
        let prefix = quoted.map(|schema| format!("{schema}.")).unwrap_or_default();
        let [rows, relay, batches] =
            ["", "_relay", "_batches"].map(|end| prefix.clone() + &quote(&[name, end].concat()));
        Self { rows, relay, batches, name: name.into() }
    }

    /// Refuses tables on which a promise would not hold, as `Unsupported`.
    pub async fn prepare(&self, client: &Client) -> Result<()> {
        let schema = self.check_rows(client).await?;
        let Self { relay, batches, .. } = self;
        let describe = async || {
            client.query_typed(DESCRIBE_STATE, &[(relay, Type::TEXT), (batches, Type::TEXT)]).await.map_err(failed)
        };
        let mut found = describe().await?;
        if found.is_empty() {
            // Beside the rows, since gateways with different search paths must find the same two.
            let Self { relay, batches, .. } = Self::in_schema(Some(&schema), &self.name);
            // Of several gateways, one creates them, and the others fail once that one has committed.
            let created =
                client.batch_execute(&format!(include_str!("state.sql"), relay = relay, batches = batches)).await;
            found = describe().await?;
            if let (true, Err(error)) = (found.is_empty(), created) {
                return Err(unavailable(format!("cannot create {relay} and {batches}: {}", failed(error))));
            }
        }
        for table in &found {
            check_format(relay, table.try_get(1).map_err(failed)?).map_err(|error| unfit(error.detail))?;
        }
        if found.len() < 2 || found.iter().any(|table| table.try_get(0).ok() != Some(schema.as_str())) {
            return Err(unfit(format!("{relay} and {batches} must both be in the schema {schema}")));
        }
        if found.iter().any(|table| table.try_get(2).ok() != Some(true)) {
            return Err(unfit(format!("grant SELECT, INSERT and UPDATE on {relay} and {batches}")));
        }
        Ok(())
    }

    /// Returns the table's schema, quoted.
    async fn check_rows(&self, client: &Client) -> Result<String> {
        let rows = &self.rows;
        let describe = async |sql| client.query_typed(sql, &[(rows, Type::TEXT)]).await.map_err(failed);
        let refuse = |fault: &str| Err(unfit(format!("the table {rows} {fault}")));
        let Some(table) = describe(DESCRIBE_ROWS).await?.pop() else {
            let advice = "check outbox.table, or create it with the SQL in docs/outbox.md";
            return Err(unavailable(format!("the table {rows} does not exist; {advice}")));
        };
        let columns: Vec<&str> = table.try_get(1).map_err(failed)?;
        let has = |wanted: &str| columns.iter().any(|&it| it == wanted || it.strip_suffix(" NOT NULL") == Some(wanted));
        if let Some(missing) = COLUMNS.iter().find(|column| !has(column)) {
            return refuse(&format!("lacks the column `{missing}`"));
        }
        for (column, fault) in [
            (2, "must be a table that is logged, or a crash would empty it"),
            (3, "has row security, which could hide rows or keep published ones; give the gateway's role BYPASSRLS"),
            (4, "needs SELECT, UPDATE and DELETE granted to the gateway's role"),
        ] {
            if !table.try_get::<_, bool>(column).map_err(failed)? {
                return refuse(fault);
            }
        }
        if describe(HAS_ORDERED_IDS).await?.is_empty() {
            return refuse(
                "must take its ids from its own rising sequence with CACHE 1, or a key's rows lose their order",
            );
        }
        table.try_get(0).map_err(failed)
    }
}

fn unfit(detail: String) -> Error {
    Error::new(Reason::Unsupported, detail)
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
