//! A server under load, which must give no wrong answer and keep its memory flat.
//!
//! `cargo bench --bench load -- mixed [SECONDS]` runs 64 clients, by default for 10 minutes.
//! `cargo bench --bench load -- burst` times small calls beside large Compiles, and then lets the server rest.

#[path = "../tests/stress/mod.rs"]
mod stress;
#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use stress::call::Call;
use stress::load::{self, Tally};
use stress::objects::many;
use stress::workload::Workload;
use support::Sidecar;
use tokio::time::sleep;

fn resident(sidecar: &Sidecar) -> u64 {
    sidecar.memory_bytes("VmRSS") >> 20
}

async fn rest(sidecar: &Sidecar, idle: u64) {
    print!("idle {idle} MiB, peak {} MiB; at rest, every 3 s:", sidecar.memory_bytes("VmHWM") >> 20);
    for _ in 0..6 {
        sleep(Duration::from_secs(3)).await;
        print!(" {}", resident(sidecar));
    }
    println!(" MiB");
}

async fn mixed(duration: Duration) {
    let sidecar = Sidecar::start(&[]).await;
    let (idle, tally, began) = (resident(&sidecar), Tally::default(), Instant::now());
    tokio::join!(load::run(&sidecar, &tally, || began.elapsed() < duration), async {
        for _ in 0..10 {
            sleep(duration / 10).await;
            let Tally { answered, shed, .. } = &tally;
            println!(
                "{:>4.0?}: {answered:?} right, {shed:?} shed, {} MiB",
                began.elapsed(),
                resident(&sidecar)
            );
        }
    });
    rest(&sidecar, idle).await;
}

async fn burst() {
    let sidecar = Sidecar::start(&[]).await;
    let (idle, mut workload, mut compiles) = (resident(&sidecar), Workload::new(), Vec::new());
    // Together they overflow the cache, so most policies are compiled anew.
    let sets = many(4, |_| Call::compile(workload.policies(10_000)));
    let end = Instant::now() + Duration::from_secs(10);
    for set in sets {
        let mut client = load::connect(&sidecar).await;
        compiles.push(tokio::spawn(async move {
            let mut count = 0;
            while Instant::now() < end {
                set.clone().send(&mut client).await.unwrap();
                count += 1;
            }
            count
        }));
    }
    let (mut health, mut resolve) = (Vec::new(), Vec::new());
    while Instant::now() < end {
        sleep(Duration::from_millis(5)).await;
        let began = Instant::now();
        assert!(sidecar.is_serving().await);
        health.push(began.elapsed());
        let began = Instant::now();
        Call::resolve(vec!["Pod".into()], Vec::new()).send(&mut sidecar.client()).await.unwrap();
        resolve.push(began.elapsed());
    }
    let counts = futures::future::try_join_all(compiles).await.unwrap();
    println!("beside {} Compiles of 10,000 policies, four at a time:", counts.iter().sum::<u32>());
    for (name, mut times) in [("Health", health), ("Resolve", resolve)] {
        times.sort();
        let [median, high, most] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
        println!("{name}, {} calls: median {median:.1?}, p99 {high:.1?}, at most {most:.1?}", times.len());
    }

    let at_once = many(32, |_| Call::compile(workload.policies(10_000))).into_iter().map(async |set| {
        let answer = set.send(&mut load::connect(&sidecar).await).await;
        answer.map_err(|status| assert!(load::is_shed(&status), "{status}")).is_ok()
    });
    let answered = futures::future::join_all(at_once).await.into_iter().filter(|&it| it).count();
    println!("of 32 such Compiles at once, {answered} are answered and the rest shed");
    rest(&sidecar, idle).await;
}

#[tokio::main]
async fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with("--")).collect();
    let is_wanted = |name| args.first().is_none_or(|first| first == name);
    if is_wanted("burst") {
        burst().await;
    }
    if is_wanted("mixed") {
        mixed(Duration::from_secs(args.get(1).map_or(600, |seconds| seconds.parse().unwrap()))).await;
    }
}
