use std::time::Duration;

use simtpu::*;

use crate::harness::*;

#[test]
fn a_failed_launch_fails_its_result_and_gives_all_memory_back() -> Result<()> {
    let platform = platform_with("faults", "launch:1");
    let executor = platform.executor(0)?;
    let (negate, x) = (Executable::compile(&platform, NEGATE, &CompileOptions::default())?, literal("s32[2] {1, 2}"));
    let run = || {
        let stream = executor.create_stream()?;
        let argument = ShapedBuffer::from_literal(&stream, &platform, &x, &x.shape())?;
        negate.execute_async(&stream, [argument.donate()])?.to_literal(&stream)?.wait()
    };
    assert_eq!(assert_fails(run(), "SIMTPU_FAULTS=launch:1"), Code::Aborted);
    assert_eq!((run()?, bytes_in_use(&executor)), (literal("s32[2] {-1, -2}"), 0));
    Ok(())
}

#[test]
fn releasing_a_copys_memory_does_not_hide_a_race() -> Result<()> {
    let executor = platform().executor(0)?;
    let (writer, reader, memory) = (executor.create_stream()?, executor.create_stream()?, executor.allocate(4)?);
    let released = executor.allocate(4)?;
    writer.memcpy_from_host(&memory, vec![1])?;
    writer.memcpy_from_host(&released, vec![2])?;
    drop(released);
    while bytes_in_use(&executor) > 4 {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_fails(reader.memcpy_to_host::<i32>(&memory, 1)?.wait(), "race on bytes 0..4");
    writer.block_until_done()?;
    assert_eq!(writer.memcpy_to_host::<i32>(&memory, 1)?.wait()?, [1]);
    Ok(())
}

#[test]
fn the_cores_of_a_chip_are_lost_together() -> Result<()> {
    let platform = Platform::new(&[("topology", "v3:2x2"), ("faults", "chip:3")])?;
    let works = |ordinal| {
        let executor = platform.executor(ordinal)?;
        executor.synchronous_memcpy_from_host(&executor.allocate(4)?, &[1])
    };
    assert_eq!((0..8).filter(|&ordinal| works(ordinal).is_err()).collect::<Vec<_>>(), [2, 3]);
    Ok(())
}
