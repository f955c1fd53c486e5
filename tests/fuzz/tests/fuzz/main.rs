//! Every fuzz target on its seeds, on seeded mutations of them, and on what fuzzing has found.
#![cfg(feature = "engine")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::PathBuf;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rillway_fuzz::{TARGETS, target};

/// Fails any allocation that no small input can justify, which ends the test.
struct Bounded;

// SAFETY: it hands out only what the system's allocator does.
unsafe impl GlobalAlloc for Bounded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > 256 << 20 { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Bounded = Bounded;

const EXTREMES: [&[u8]; 8] =
    [b"\0", b"\xff\xff\xff\x7f", b"\xc3", b"-", b"\"", b"\n", b"18446744073709551615", b"9223372036854775807"];

fn package() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").unwrap().into()
}

fn mutated(seeds: &[Vec<u8>], random: &mut StdRng) -> Vec<u8> {
    let mut input = seeds.choose(random).unwrap().clone();
    for _ in 0..random.random_range(1..3) {
        let other = seeds.choose(random).unwrap();
        let [to, from] = [&input, other].map(|bytes| {
            let start = random.random_range(0..=bytes.len());
            start..bytes.len().min(start + random.random_range(0..6))
        });
        let part = match random.random_range(0..4) {
            0 => other[from].to_vec(),
            1 => EXTREMES.choose(random).unwrap().to_vec(),
            _ => to.clone().map(|_| random.random()).collect(),
        };
        input.splice(to, part);
    }
    input
}

fn survives(name: &str, mutations: usize) {
    let (target, mut random) = (target(name), StdRng::seed_from_u64(1));
    let seeds = (target.seeds)();
    for seed in &seeds {
        assert!((target.run)(seed), "the seed is refused: {}", seed.escape_ascii());
    }
    let found = package().join("found").join(name);
    let found = found.read_dir().into_iter().flatten().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    for input in found.chain((0..mutations).map(|_| mutated(&seeds, &mut random))) {
        assert!(std::panic::catch_unwind(|| (target.run)(&input)).is_ok(), "on {}", input.escape_ascii());
    }
}

#[test]
fn no_time_or_option_causes_a_panic() {
    survives("time", 2_000);
    survives("options", 200);
}

#[test]
fn no_record_causes_a_panic_or_depends_on_its_chunks() {
    ["json", "csv", "text", "debezium", "avro"].into_iter().for_each(|name| survives(name, 300));
}

#[test]
fn no_job_causes_a_panic() {
    survives("syntax", 500);
    survives("job", 100);
}

#[test]
fn no_file_of_a_checkpoint_causes_a_panic() {
    survives("log", 300);
    survives("state", 300);
    survives("spool", 600);
}

#[test]
fn no_edit_of_a_checkpoint_causes_a_panic() {
    survives("restart", 20);
}

#[test]
fn cargo_fuzz_has_every_target() {
    let fuzz = package().join("../../fuzz");
    let manifest = std::fs::read_to_string(fuzz.join("Cargo.toml")).unwrap();
    for name in TARGETS.iter().map(|target| target.name) {
        assert!(
            manifest.contains(&format!("name = \"{name}\"")) && fuzz.join(format!("fuzz_targets/{name}.rs")).exists()
        );
    }
}
