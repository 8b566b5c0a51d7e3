//! Past each limit of `docs/limits.md` comes a refusal, under a cap on memory and time.

use std::fs::File;

use prost::encoding::{WireType, encode_key, encode_varint};

use crate::harness::{Scratch, exits, says};

const EXEC: &str = "exec program --out out";

#[track_caller]
fn refuses(program: impl AsRef<[u8]>, reason: &str) {
    let scratch = Scratch::new();
    scratch.write("program", program);
    says(1, &mut scratch.capped(EXEC), reason);
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

fn mlir(body: &str) -> String {
    format!("func.func @main() {{\n{body}\nreturn\n}}")
}

/// A field of a proto, around a message.
fn field(tag: u32, message: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut bytes);
    encode_varint(message.len() as u64, &mut bytes);
    [&bytes, message].concat()
}

#[test]
fn the_size_of_a_file() {
    let scratch = Scratch::new();
    File::create(scratch.path("program")).unwrap().set_len(5 << 30).unwrap();
    says(1, &mut scratch.capped(EXEC), "larger than 4 GiB");
    says(1, &mut scratch.capped("exec /dev/zero --out out"), "out of memory");
}

#[test]
fn rank_and_elements() {
    refuses(format!("x = f32[{}1] iota(), iota_dimension=0", "1,".repeat(100_000)), "and the limit is 64");
    refuses(mlir(&format!("%0 = stablehlo.iota dim = 0 : tensor<{}f32>", "1x".repeat(65))), "the limit is 64");
    refuses("x = f32[4294967296,4294967296] iota(), iota_dimension=0", "the limit is 2^48 elements");
    refuses("x = f32[1000000,1000000] constant({{1}})", "needs 1000000 values");
}

#[test]
fn an_array_within_the_limits_must_still_fit() {
    let splat =
        |ty: &str| format!("func.func @main() -> {ty} {{ %0 = stablehlo.constant dense<1> : {ty} return %0 : {ty} }}");
    refuses(splat("tensor<1000000x1000000xi32>"), "does not fit in HBM");
    refuses(splat("tensor<32768x32768xi32>"), "the host has no memory");
}

#[test]
fn nesting() {
    let deep = |opening: &str| opening.repeat(100_000);
    refuses(format!("x = {}f32[]{} parameter(0)", "(".repeat(65), ")".repeat(65)), "the limit of 64");
    refuses(format!("x = {}", deep("(")), "the limit of 256");
    refuses(format!("x = f32[] parameter(0), sharding={}", deep("{")), "the limit of 256");
    refuses(mlir(&deep("\"a.b\"() ({")), "more than 256 deep");
    refuses(format!("#a = loc({}", deep("callsite(")), "more than 256 deep");
    let calls = lines(201, |n| format!("f{} {{ x = f32[] call(), to_apply=f{n} }}", n + 1));
    refuses(format!("f0 {{ x = f32[] constant(0) }} {calls}"), "more than 200 deep");
    let shape = (0..5000).fold(Vec::new(), |inner, _| field(4, &inner));
    refuses(field(3, &field(2, &field(3, &shape))), "recursion limit");
}

#[test]
fn ops_that_calls_multiply() {
    let doubled = |times: usize, leaf: &str| {
        let caller = |n| format!("f{} {{ x = f32[] call(), to_apply=f{n} y = f32[] call(), to_apply=f{n} }}", n + 1);
        format!("f0 {{ {leaf} z = f32[] constant(0) }} {}", lines(times, caller))
    };
    refuses(doubled(60, ""), "more than 4194304 ops");
    refuses(doubled(19, ""), "too large for this host");
    let wide = format!("a = f32[1] constant({{0}}) b = f32[9999] concatenate({}), dimensions={{0}}", "a,".repeat(9999));
    refuses(doubled(15, &wide), "more than 33554432 operands");
}

#[test]
fn width() {
    let branches = format!("conditional(c{}), branch_computations={{{}}}", ",c".repeat(16_385), "f,".repeat(16_385));
    refuses(
        format!("f {{ x = s32[] parameter(0) }} c = s32[] constant(0) r = s32[] {branches}"),
        "than 16384 branches",
    );
    let tuples = lines(20, |n| format!("!t{} = tuple<!t{n}, !t{n}>", n + 1));
    refuses(format!("!t0 = tuple<>\n{tuples} func.func @main(%x: !t20) {{ return }}"), "more than 1048576 parts");
}

#[test]
fn a_proto_is_weighed_before_it_is_decoded() {
    let empty_instructions = |count| field(3, &field(2, &[]).repeat(count));
    refuses(empty_instructions(1 << 20), "too large for this host");
    refuses(b"\x1a\xff\xff\xff\xff\xff\xff\x01", "not a serialized HloModuleProto");
}

#[test]
fn devices() {
    refuses("HloModule m, replica_count=1000000\nx = u32[] replica-id()", "at most 262144");
    refuses("HloModule m, replica_count=262144\nx = u32[] replica-id()", "need 262144 devices");
    refuses("x = f32[8] parameter(0), sharding={devices=[1000000000]<=[1000000000]}", "1 to 262144 devices");
    // Each spelling of these 262,144 devices would take 2 MiB, if it were written out.
    let sharded =
        |n| format!("x{n} = f32[8] iota(), iota_dimension=0, sharding={{devices=[262144]<=[2,131072]T(1,0)}}");
    refuses(lines(2000, sharded), "262144");
}

#[test]
fn parts_that_are_shared() {
    let aliases = lines(2000, |n| format!("#b{n} = #a"));
    refuses(format!("#a = dense<\"0x{}\"> : tensor<1048576xi8>\n{aliases}", "00".repeat(1 << 20)), "too large");
    let tuples = lines(14, |n| format!("!t{} = tuple<!t{n}, !t{n}>", n + 1));
    let arguments = lines(10_000, |n| format!("%x{n}: !t14,"));
    refuses(format!("!t0 = tensor<f32>\n{tuples} func.func @main({arguments} %y: !t0) {{ return }}"), "too large");
}

#[test]
fn a_long_chain_of_ops_needs_no_stack() {
    let scratch = Scratch::new();
    let ops = ["reverse(x), dimensions={0}", "negate(x)", "add(x, x)", "copy(x)"];
    let chain = lines(10_000, |n| format!("v{} = s32[2] {}", n + 1, ops[n % 4].replace('x', &format!("v{n}"))));
    scratch.write("program", format!("v0 = s32[2] iota(), iota_dimension=0\n{chain}"));
    assert_eq!(exits(0, &mut scratch.capped(EXEC)), "out/0.npy: s32[2]\n");
}
