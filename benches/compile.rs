//! Compile in process, beside serde_json's parse of the same text into `Value`.
//!
//! `cargo bench --bench compile [-- FOLDER]` also times the policies in a folder, as JSON.

mod workload;

use policyc::catalog::Catalog;
use policyc::compile::{Compiler, Options};
use serde_json::Value;
use workload::{Workload, median, timed};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Every round has policies of its own, so that no cache anywhere serves a cold compile.
fn measure(label: &str, rounds: usize, mut policies: impl FnMut() -> Vec<String>) {
    let (catalog, options, no_live) = (Catalog::embedded(), Options::default(), [""; 0]);
    let (mut parse, mut cold, mut cached, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for _ in 0..rounds {
        let (texts, compiler) = (policies(), Compiler::new(256 << 20));
        bytes = texts.iter().map(String::len).sum::<usize>() / texts.len();
        parse
            .push(timed(|| texts.iter().for_each(|text| drop(serde_json::from_str::<Value>(text).unwrap()))));
        for samples in [&mut cold, &mut cached] {
            samples.push(timed(|| compiler.compile(&texts, &options, &no_live, &catalog).unwrap()));
        }
    }
    let [parse, cold, cached] = [parse, cold, cached].map(median);
    println!(
        "{label:>16} {bytes:>6} {parse:>10.2?} {cold:>10.2?} {:>10.2} {cached:>10.2?}",
        cold.div_duration_f64(parse)
    );
}

fn main() {
    println!(
        "{:>16} {:>6} {:>10} {:>10} {:>10} {:>10}",
        "policies", "B each", "parse", "cold", "cold/parse", "cached"
    );
    let mut workload = Workload::new();
    for (count, rounds) in [(1, 1001), (100, 101), (1000, 41), (10_000, 11)] {
        measure(&count.to_string(), rounds, || workload.policies(count));
    }
    let tenant = |(index, policy): (usize, String)| {
        let namespaced = policy
            .replace("\"ClusterPolicy\"", "\"Policy\"")
            .replace("\"ValidatingPolicy\"", "\"NamespacedValidatingPolicy\"");
        namespaced.replacen("\"metadata\":{", &format!("\"metadata\":{{\"namespace\":\"tenant-{index}\","), 1)
    };
    for (count, rounds) in [(1000, 21), (10_000, 5)] {
        measure(&format!("{count} tenants"), rounds, || {
            workload.policies(count).into_iter().enumerate().map(tenant).collect()
        });
    }
    if let Some(folder) = std::env::args().skip(1).find(|argument| !argument.starts_with('-')) {
        let files = walkdir::WalkDir::new(folder)
            .into_iter()
            .map(Result::unwrap)
            .filter(|it| it.path().extension().is_some_and(|it| it == "yaml"));
        let objects = files.flat_map(|file| {
            policyc::manifest::values(&std::fs::read_to_string(file.path()).unwrap()).unwrap()
        });
        let texts: Vec<_> = objects.map(|object| object.to_string()).collect();
        measure(&format!("{} in folder", texts.len()), 41, || texts.clone());
    }
}
