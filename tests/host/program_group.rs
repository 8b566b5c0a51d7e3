use std::sync::{Arc, mpsc};

use simtpu::*;

use crate::harness::*;

const TWO_CORES: Option<Grid> = Some(Grid { replicas: 1, partitions: 2 });

const PIPELINE: &str = "
    HloModule pipeline, input_output_alias={ {0}: (0, {}) }
    ENTRY main {
      x = s32[] parameter(0), sharding={maximal device=0}
      y = s32[] parameter(1), sharding={maximal device=1}
      square = s32[] multiply(x, x), sharding={maximal device=0}
      sum = s32[] add(square, y), sharding={maximal device=1}
      ROOT both = (s32[], s32[]) tuple(square, sum)
    }";

const SHARDED_UPDATE: &str = "
    HloModule step, input_output_alias={ {}: (0, {}) }
    ENTRY main {
      w = s32[4] parameter(0), sharding={devices=[2]0,1}
      ROOT next = s32[4] negate(w), sharding={devices=[2]0,1}
    }";

const ASK_THE_HOST: &str = "
    x = s32[] parameter(0)
    start = token[] after-all()
    send = (s32[], u32[], token[]) send(x, start), channel_id=7, is_host_transfer=true
    sent = token[] send-done(send), channel_id=7, is_host_transfer=true
    recv = ((f32[2], pred[]), u32[], token[]) recv(sent), channel_id=8, is_host_transfer=true
    received = ((f32[2], pred[]), token[]) recv-done(recv), channel_id=8, is_host_transfer=true
    ROOT answer = (f32[2], pred[]) get-tuple-element(received), index=0";

/// Runs each core on its device with one argument, and gives all the results in order.
fn run(
    platform: &Platform,
    group: &TpuProgramGroup,
    arguments: &[Literal],
    options: ProgramRunOptions,
) -> Result<Vec<Literal>> {
    let mut results = Vec::new();
    for (position, argument) in arguments.iter().enumerate() {
        let device = options.device_assignment.map_or(position, |assignment| assignment.devices()[position]);
        let stream = platform.executor(device)?.create_stream()?;
        let argument = ShapedBuffer::from_literal(&stream, platform, argument, &argument.shape())?;
        for result in group.execute(position % group.grid().partitions, &stream, &[&argument], options)? {
            results.push(result);
        }
    }
    results.iter().map(|result| result.to_literal(&result.executor().create_stream()?)?.wait()).collect()
}

#[test]
fn each_core_has_its_own_program_and_metadata() -> Result<()> {
    let group = TpuProgramGroup::compile(&platform(), PIPELINE, TWO_CORES)?;
    let [first, second] = [group.program(0)?, group.program(1)?];
    let has = |program: &TpuProgram, op| program.hlo_text().unwrap().contains(&format!(" {op}("));
    assert!(has(first, "multiply") && has(first, "send") && !has(first, "add"));
    assert!(has(second, "add") && has(second, "recv") && !has(second, "multiply"));
    assert_ne!(first.fingerprint(), second.fingerprint());
    assert_eq!(group.may_modify_variables(), [true, false]);
    assert!(first.size() > 0 && group.program_size() == first.size() + second.size());
    let [first, second] = [first, second].map(TpuProgram::executable_info);
    assert_eq!([&first.source_parameters, &second.source_parameters, &second.source_results], [&[0], &[1], &[1]]);
    assert_eq!((&first.updated_arguments[..], &second.updated_arguments[..]), (&[0][..], &[][..]));
    assert_eq!(second.argument_shapes[0].to_string(), "s32[]{:T(128)}");
    assert_fails(group.program(2), "there is no core 2: a replica has 2");
    assert!(group.sharding_programs()?.is_none());
    Ok(())
}

#[test]
fn replicas_of_a_pipeline_run_on_the_assigned_devices() -> Result<()> {
    let (platform, devices) = (platform(), assignment(2, &[3, 0, 1, 2]));
    let group = TpuProgramGroup::compile(&platform, PIPELINE, Some(devices.grid()))?;
    let options = ProgramRunOptions { device_assignment: Some(&devices), ..ProgramRunOptions::default() };
    let results = run(&platform, &group, &[3, 100, 4, 200].map(Literal::scalar), options)?;
    assert_eq!(results, [9, 109, 16, 216].map(Literal::scalar));

    let stream = platform.executor(0)?.create_stream()?;
    assert_fails(group.execute(0, &stream, &[], options), "the stream is on TPU 0, which is not core 0 of a replica");
    assert_fails(group.execute(1, &stream, &[], options), "the program takes 1, but got 0");
    let foreign = crate::harness::platform().executor(0)?.create_stream()?;
    assert_fails(group.execute(1, &foreign, &[], options), "another platform");
    assert!((0..4).all(|device| bytes_in_use(&platform.executor(device).unwrap()) == 0));
    Ok(())
}

#[test]
fn a_group_has_one_program_or_one_for_each_core() -> Result<()> {
    let platform = platform();
    let programs = TpuProgramGroup::compile(&platform, PIPELINE, TWO_CORES)?.programs().to_vec();
    assert_eq!(TpuProgramGroup::new(programs.clone())?.programs().len(), 2);
    assert_fails(TpuProgramGroup::new(Vec::new()), "a group needs a program");
    let three = [&programs[..], &programs[..1]].concat();
    assert_fails(TpuProgramGroup::new(three), "one for each of a replica's 2 cores, but got 3");
    let stranger = TpuProgramGroup::compile(&platform, NEGATE, None)?.programs()[0].clone();
    assert_fails(TpuProgramGroup::new(vec![programs[0].clone(), stranger]), "program 1 is for other core counts");
    Ok(())
}

#[test]
fn sharded_variables_are_sharded_updated_and_put_together() -> Result<()> {
    let (platform, options) = (platform(), ProgramRunOptions::default());
    let group = TpuProgramGroup::compile(&platform, SHARDED_UPDATE, TWO_CORES)?;
    assert_eq!((group.programs().len(), group.program(1)?.fingerprint()), (1, group.program(0)?.fingerprint()));
    let (sharding, unsharding) = (group.sharding_programs()?.unwrap(), group.unsharding_programs()?.unwrap());
    let shards = run(&platform, &sharding, &vec![literal("s32[4] {1, 2, 3, 4}"); 2], options)?;
    assert_eq!(shards, ["s32[2] {1, 2}", "s32[2] {3, 4}"].map(literal));
    let updated = run(&platform, &group, &shards, options)?;
    drop(group);
    assert_eq!(run(&platform, &unsharding, &updated, options)?, vec![literal("s32[4] {-1, -2, -3, -4}"); 2]);
    Ok(())
}

#[test]
fn closures_answer_host_transfers_and_are_then_dropped() -> Result<()> {
    let platform = platform();
    let group = TpuProgramGroup::compile(&platform, ASK_THE_HOST, None)?;
    let describe =
        |transfer: &HostTransfer| format!("{} {:?} {}", transfer.channel, transfer.direction, transfer.shape);
    let transfers: Vec<_> = group.program(0)?.host_transfers().iter().map(describe).collect();
    assert_eq!(transfers, ["7 ToHost s32[]", "8 ToDevice (f32[2], pred[])"]);

    let ((sender, sent), answer) = (mpsc::channel(), Arc::new([literal("f32[2] {1, 2}"), Literal::scalar(true)]));
    let shared = answer.clone();
    let host = HostChannels::default()
        .on_send(7, move |value| sender.send(value).or(Ok(())))
        .on_recv(8, move || Ok(Literal::tuple((*shared).clone())));
    let options = ProgramRunOptions { host: Some(&host), ..ProgramRunOptions::default() };
    assert_eq!(run(&platform, &group, &[Literal::scalar(5)], options)?, *answer);
    drop(host);
    assert_eq!(sent.iter().collect::<Vec<_>>(), [Literal::scalar(5)]);
    Ok(())
}

#[test]
fn a_closure_that_is_missing_wrong_or_panics_fails_the_run() -> Result<()> {
    let platform = platform();
    let group = TpuProgramGroup::compile(&platform, ASK_THE_HOST, None)?;
    let listening = HostChannels::default().on_send(7, |_| Ok(()));
    for (host, message) in [
        (HostChannels::default(), "no closure for channel 7"),
        (listening.clone(), "no closure for channel 8"),
        (listening.clone().on_send(7, |_| Err(Error::new(Code::Aborted, "not now"))), "not now"),
        (listening.clone().on_recv(8, || panic!("no answer")), "a host channel's closure panicked: no answer"),
        (listening.on_recv(8, || Ok(Literal::scalar(1))), "(f32[2], pred[]) on channel 8, but the host gave s32[]"),
    ] {
        let options = ProgramRunOptions { host: Some(&host), ..ProgramRunOptions::default() };
        assert_fails(run(&platform, &group, &[Literal::scalar(5)], options), message);
    }
    Ok(())
}

#[test]
fn a_serialized_group_loads_unless_it_is_damaged() -> Result<()> {
    let bytes = TpuProgramGroup::compile(&platform(), PIPELINE, TWO_CORES)?.serialize()?;
    let platform = platform();
    let group = TpuProgramGroup::load(&platform, &bytes)?;
    let results = run(&platform, &group, &[2, 10].map(Literal::scalar), ProgramRunOptions::default())?;
    assert_eq!(results, [4, 14].map(Literal::scalar));
    for position in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[position] ^= 4;
        assert!(TpuProgramGroup::load(&platform, &flipped).is_err(), "byte {position} is flipped");
        assert!(TpuProgramGroup::load(&platform, &bytes[..position]).is_err(), "cut at byte {position}");
    }
    Ok(())
}
