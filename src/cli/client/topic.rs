//! `postern topic`.

use clap::{Args, Subcommand};
use serde_json::{Map, Value, json};

use super::remote::{parse, segment};
use super::show::{self, cell, count, table};
use super::{Failure, Remote};
use crate::error::Reason;

#[derive(Args)]
pub struct Topic {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the topics
    List,
    /// Show a topic's partitions, with their brokers and offsets
    Describe { topic: String },
    /// Create a topic
    Create(Create),
}

#[derive(Args)]
struct Create {
    topic: String,
    /// How many partitions [default: the broker's]
    #[arg(long, value_name = "COUNT")]
    partitions: Option<i32>,
    /// How many copies of each [default: the broker's]
    #[arg(long, value_name = "COUNT")]
    replicas: Option<i32>,
    /// A setting of the topic, such as retention.ms=86400000; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    config: Vec<(String, Value)>,
    /// Succeed where the topic exists, which is left as it is
    #[arg(long)]
    if_not_exists: bool,
}

fn setting(text: &str) -> Result<(String, Value), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

pub async fn run(Topic { action }: Topic, remote: Remote, json: bool) -> Result<(), Failure> {
    let (path, list, columns): (_, _, &[_]) = match action {
        Action::List => ("/v1/topics".into(), "topics", &["name", "partition_count"]),
        Action::Describe { topic } => (
            format!("/v1/topics/{}", segment(&topic)),
            "partitions",
            &["partition", "leader", "replicas", "in_sync", "earliest", "latest"],
        ),
        Action::Create(topic) => return create(topic, &remote, json).await,
    };
    show::answer(&remote.get(&path).await?, json, |answer| table(&answer[list], columns))
}

async fn create(create: Create, remote: &Remote, json: bool) -> Result<(), Failure> {
    let Create { topic, partitions, replicas, config, if_not_exists } = create;
    let body = json!({"name": topic, "partitions": partitions, "replicas": replicas, "config": Map::from_iter(config)});
    let exists = |failure: &Failure| failure.problem.as_ref().is_some_and(|it| it.reason == Reason::TopicExists.name());
    match remote.post("/v1/topics", &body).await {
        Err(failure) if if_not_exists && exists(&failure) => {
            show::answer(&json!({"name": topic}), json, |answer| format!("{} exists already.\n", cell(&answer["name"])))
        }
        answer => show::answer(&parse(&answer?)?, json, |answer| {
            let with = answer["partition_count"].as_u64().map(|total| format!(" with {}", count(total, "partition")));
            format!("Created {}{}.\n", cell(&answer["name"]), with.unwrap_or_default())
        }),
    }
}
