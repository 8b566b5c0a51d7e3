use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{SIMTPU, Scratch, exits, says};

/// Runs a shell script. Nothing loads the library, so any file serves.
fn script(scratch: &Scratch, flags: &str, script: &str) -> Command {
    scratch.write("library.so", "");
    let mut command = scratch.simtpu(&format!("run --library library.so {flags} -- sh -c"));
    command.arg(script);
    command
}

#[test]
fn the_command_gets_the_library_and_the_settings() {
    let scratch = Scratch::new();
    let echo = "echo $TPU_LIBRARY_PATH $SIMTPU_DUMP $JAX_PLATFORMS $TPU_SKIP_MDS_QUERY $SIMTPU_TOPOLOGY $SIMTPU_HBM";
    let mut command = script(&scratch, "--topology v4-8 --dump saved", echo);
    command.envs([("JAX_PLATFORMS", "cpu"), ("SIMTPU_TOPOLOGY", "wrong"), ("SIMTPU_HBM", "1GiB")]);
    let folder = scratch.path("").canonicalize().unwrap();
    assert_eq!(exits(0, &mut command), format!("{0}/library.so {0}/saved tpu,cpu 1 v4-8 1GiB\n", folder.display()));
}

#[test]
fn the_library_is_found_beside_the_program_or_in_lib() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("bin")).unwrap();
    fs::hard_link(SIMTPU, scratch.path("bin/simtpu")).unwrap();
    let mut command = scratch.command(&scratch.path("bin/simtpu"), "run printenv TPU_LIBRARY_PATH");
    says(2, &mut command, "Name it with --library");
    for place in ["lib/libsimtpu.so", "bin/libsimtpu.so"] {
        scratch.write(place, "");
        says(0, &mut command, place);
    }
}

#[test]
fn wrong_usage_starts_nothing() {
    let scratch = Scratch::new();
    for (flags, message) in [
        ("--topology v9", "SIMTPU_TOPOLOGY"),
        ("--numerics fast", "or ieee"),
        ("--hosts 0", "--hosts"),
        ("--hosts 3", "cannot be split over 3 hosts"),
        ("--hosts 2 --host-index 1", "--coordinator"),
        ("--hosts 2 --host-index 2 --coordinator localhost:1", "SIMTPU_HOST_INDEX"),
        ("--listen nowhere", "SIMTPU_LISTEN"),
        ("--dry=damp", "SIMTPU_DRY"),
        ("--report absent/run.json", "SIMTPU_REPORT: cannot write absent/run.json"),
        ("--topolgy v4-8", "--topology"),
    ] {
        says(2, &mut script(&scratch, flags, "exit 0"), message);
    }
}

#[test]
fn the_status_is_the_commands() {
    let scratch = Scratch::new();
    exits(7, &mut script(&scratch, "", "exit 7"));
    assert_eq!(script(&scratch, "", "kill $$").status().unwrap().signal(), Some(Signal::TERM.as_raw()));
    for hosts in ["", "--hosts 2"] {
        says(127, &mut scratch.simtpu(&format!("run --library library.so {hosts} ./absent")), "cannot start ./absent");
    }
}

#[test]
fn hosts_share_a_fresh_secret_and_a_coordinator_on_loopback() {
    let scratch = Scratch::new();
    let echo = "echo $SIMTPU_HOST_INDEX/$SIMTPU_HOSTS $SLURM_PROCID/$SLURM_NTASKS $JAX_COORDINATOR_BIND_ADDRESS $SIMTPU_SECRET";
    let secrets = [(); 2].map(|()| {
        let text = exits(0, &mut script(&scratch, "--hosts 2", echo));
        let mut lines: Vec<_> = text.lines().collect();
        lines.sort_unstable();
        let shared = lines[0].strip_prefix("0/2 0/2 127.0.0.1:").unwrap();
        assert_eq!(lines[1], format!("1/2 1/2 127.0.0.1:{shared}"));
        shared.split_once(' ').unwrap().1.to_string()
    });
    assert!(secrets[0].len() == 32 && secrets[0] != secrets[1]);
}

/// Two hosts, each with a child and with an orphan in a session of its own, all of which hold standard output open.
struct Job {
    launcher: Child,
    stdout: BufReader<ChildStdout>,
    supervisor: Pid,
}

impl Job {
    fn start(scratch: &Scratch, setup: &str, then: &str) -> Self {
        let text = format!("{setup}\n sleep 60 &\n (setsid sleep 60 &)\n echo $PPID\n {then}\n wait");
        let mut command = script(scratch, "--hosts 2", &text);
        let mut launcher = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdout = BufReader::new(launcher.stdout.take().unwrap());
        let parent = stdout.by_ref().lines().nth(1).unwrap().unwrap();
        Self { launcher, stdout, supervisor: Pid::from_raw(parent.parse().unwrap()).unwrap() }
    }

    fn signal(self, signal: Signal) -> Self {
        kill_process(Pid::from_child(&self.launcher), signal).unwrap();
        self
    }

    /// Gives what was printed. The pipe closes only when every process is gone.
    fn ends(mut self) -> (ExitStatus, String) {
        let (start, mut text) = (Instant::now(), String::new());
        self.stdout.read_to_string(&mut text).unwrap();
        assert!(start.elapsed() < Duration::from_secs(30), "a process was left behind");
        let output = self.launcher.wait_with_output().unwrap();
        (output.status, text + &String::from_utf8_lossy(&output.stderr))
    }
}

#[test]
fn no_process_outlives_a_signal_to_the_launcher() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let scratch = Scratch::new();
        let (status, _) = Job::start(&scratch, "", "").signal(signal).ends();
        assert_eq!(status.signal(), Some(signal.as_raw()));
    }
}

#[test]
fn no_process_outlives_the_supervisor() {
    let scratch = Scratch::new();
    let job = Job::start(&scratch, "", "");
    kill_process(job.supervisor, Signal::KILL).unwrap();
    let (status, text) = job.ends();
    assert!(status.code() == Some(1) && text.contains("supervisor was killed by SIGKILL"), "{text}");
}

#[test]
fn hosts_may_handle_a_signal_but_not_ignore_it() {
    let scratch = Scratch::new();
    let (status, text) = Job::start(&scratch, "trap 'echo saved; exit 0' TERM", "").signal(Signal::TERM).ends();
    assert_eq!((status.code(), text.matches("saved").count()), (Some(0), 2));
    let (status, text) = Job::start(&scratch, "trap '' TERM", "").signal(Signal::TERM).ends();
    assert!(status.signal() == Some(Signal::TERM.as_raw()) && text.contains("still run: 0,1"), "{text}");
}

#[test]
fn a_failed_host_is_named_and_the_others_get_time_to_speak() {
    let scratch = Scratch::new();
    let then = "if [ $SIMTPU_HOST_INDEX = 1 ]; then sleep 0.2; exit 3; fi; sleep 1; echo last words";
    let (status, text) = Job::start(&scratch, "", then).ends();
    assert_eq!(status.code(), Some(3));
    assert_eq!(text, "last words\nsimtpu: host 1 exited with status 3\nsimtpu: killing the hosts that still run: 0\n");
}
