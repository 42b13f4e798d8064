//! The time and memory of each refusal, and of each shape of request at two sizes.
//!
//! `cargo bench --bench limits [-- TEXT]` runs the cases whose names hold TEXT, each on a new server.

#[path = "../tests/stress/mod.rs"]
mod stress;
#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use stress::call::Call;
use stress::{excess, shapes};
use support::Sidecar;

const GIVE_UP: Duration = Duration::from_secs(10);

struct Cost {
    milliseconds: f64,
    /// Beyond those of the idle server.
    mebibytes: f64,
    /// Empty if all went well.
    trouble: String,
}

async fn cost(call: Call) -> Cost {
    let sidecar = Sidecar::start(&[]).await;
    let (idle, began) = (sidecar.memory_bytes("VmHWM"), Instant::now());
    let answer = tokio::time::timeout(GIVE_UP, call.send(&mut sidecar.client())).await;
    let milliseconds = began.elapsed().as_secs_f64() * 1e3;
    let trouble = match answer {
        Ok(Ok(answer)) => answer.failures().first().map(ToString::to_string).unwrap_or_default(),
        Ok(Err(status)) => format!("{:?}: {}", status.code(), status.message()),
        Err(_) => "no answer in time".into(),
    };
    Cost { milliseconds, mebibytes: (sidecar.memory_bytes("VmHWM") - idle) as f64 / 1048576.0, trouble }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let wanted = std::env::args().skip(1).find(|it| !it.starts_with("--")).unwrap_or_default();
    for (name, _, call) in excess::CALLS.iter().chain(excess::POLICIES) {
        let name = format!("Too much: {name}");
        if name.contains(&wanted) {
            let Cost { milliseconds, mebibytes, trouble } = cost(call()).await;
            println!("{name:<42} {milliseconds:>6.0} ms {mebibytes:>4.0} MiB  {trouble:.130}");
        }
    }
    for &(name, count, call) in shapes::SHAPES.iter().filter(|(name, ..)| name.contains(&wanted)) {
        let (small, large) = (call(count / 10), call(count));
        let size = large.bytes() as f64 / 1048576.0;
        let (small, large) = (cost(small).await, cost(large).await);
        println!(
            "{name:<50} {count:>6} {size:>5.1} MiB: {:>5.0} ms ({:>4.1}x a tenth) {:>4.0} MiB ({:>4.1}x)  {:.100}",
            large.milliseconds,
            large.milliseconds / small.milliseconds,
            large.mebibytes,
            large.mebibytes / small.mebibytes.max(1.0),
            large.trouble,
        );
    }
}
