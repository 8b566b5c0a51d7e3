//! Damaged and hostile input gets an error: no panic, no stack overflow, no huge allocation.

use std::fs;

use simtpu_mlir::{read_bytecode, read_text};
use simtpu_reference::Rng;

use crate::files;

pub fn damaged(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    let (at, other) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
    match rng.u8(..8) {
        0 => bytes.truncate(at),
        1 => drop(bytes.remove(at)),
        2 => drop(bytes.splice(at..at, original[other..].iter().copied().take(rng.usize(..20)))),
        3 => drop(bytes.splice(at..at, *b"9223372036854775807")),
        4 => bytes[at] = rng.u8(..),
        5 => bytes[at] = original[other],
        _ => bytes[at] ^= 1 << rng.u8(..4),
    }
    bytes
}

/// Reads damaged copies of each file, and returns how many were refused and how many read.
fn mutate(folder: &str, copies: usize, read: fn(&[u8]) -> bool) -> [usize; 2] {
    let (mut rng, mut outcomes) = (Rng::with_seed(1), [0; 2]);
    for file in files(folder) {
        let original = fs::read(file).unwrap();
        for _ in 0..copies {
            outcomes[usize::from(read(&damaged(&original, &mut rng)))] += 1;
        }
    }
    outcomes
}

#[test]
fn damaged_bytecode() {
    let [refused, read] = mutate("bytecode", 400, |bytes| read_bytecode(bytes).is_ok());
    assert!(refused > read && read > 0, "{refused} were refused, and {read} read");
}

#[test]
fn damaged_text() {
    let [refused, read] = mutate("programs", 400, |bytes| read_text(&String::from_utf8_lossy(bytes)).is_ok());
    assert!(refused > read && read > 0, "{refused} were refused, and {read} read");
}

#[track_caller]
fn assert_refused(text: &str, reason: &str) {
    let error = read_text(text).unwrap_err();
    assert!(error.message().contains(reason), "{error}");
}

#[test]
fn deep_nesting_is_refused() {
    let openings =
        [("#a = ", "["), ("#a = ", "{a = "), ("!a = ", "tuple<"), ("#a = loc(", "callsite("), ("", "module {")];
    for (start, opening) in openings.into_iter().chain([("", "\"a.b\"() ({"), ("", "func.func @f() {")]) {
        assert_refused(&format!("{start}{}", opening.repeat(10_000)), "nests more than");
    }
}

#[test]
fn a_long_chain_of_calls_is_refused() {
    let function = |n| format!("func.func private @f{n}() {{ call @f{}() : () -> () return }}\n", n + 1);
    let chain: String = (0..1000).map(function).collect();
    assert_refused(&format!("func.func @main() {{ call @f0() : () -> () return }} {chain}"), "nest more than");
}

#[test]
fn sharing_cannot_make_something_enormous() {
    let tuples: String = (0..50).map(|n| format!("!t{} = tuple<!t{n}, !t{n}>\n", n + 1)).collect();
    assert_refused(
        &format!("!t0 = tensor<f32> {tuples} func.func @main(%x: !t50) {{ return }}"),
        "a tuple has more than",
    );
    let call = "func.func @main() { stablehlo.custom_call @f() {backend_config = {a = #a}} : () -> () return }";
    assert_refused(&format!("#a = [#a, #a] {call}"), "options nest more than");
}

#[test]
fn a_huge_splat_takes_no_memory() {
    let text = "func.func @main() -> tensor<1000000x1000000xf32> {
        %0 = stablehlo.constant dense<1.0> : tensor<1000000x1000000xf32>
        return %0 : tensor<1000000x1000000xf32>
    }";
    let main = read_text(text).unwrap().main;
    assert_eq!(main.as_constant(main.nodes()[0].results[0]), Some(&1f32.into()));
}
