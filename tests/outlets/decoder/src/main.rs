//! Reads one collection's JSON messages, a line each, and prints what the crate's own reader completes.

use differential_dataflow::capture::{iterator::Iter, Message, Progress};
use serde_json::{json, Value};

fn items<T>(list: &Value, each: impl Fn(&Value) -> T) -> Vec<T> {
    list.as_array().expect("a list").iter().map(each).collect()
}

fn number(value: &Value) -> u64 {
    value.as_u64().expect("a time or a count")
}

fn message(line: &str) -> Message<String, u64, i64> {
    let value: Value = serde_json::from_str(line).expect("JSON");
    match value.get("progress") {
        Some(progress) => Message::Progress(Progress {
            lower: items(&progress["lower"], number),
            upper: items(&progress["upper"], number),
            counts: items(&progress["counts"], |c| (number(&c["time"]), number(&c["count"]) as usize)),
        }),
        None => Message::Updates(items(&value["updates"], |u| {
            (u["data"].to_string(), number(&u["time"]), u["diff"].as_i64().expect("a diff"))
        })),
    }
}

fn main() {
    let messages = std::io::stdin().lines().map(|line| message(&line.expect("a line")));
    for (updates, frontier) in Iter::new(messages) {
        println!("{}", json!({"updates": updates, "upper": frontier.elements()}));
    }
}
