//! Times one program through the Rust API, and so through the C executor interface, for `wide.py --rust`.
//!
//! It takes the program's file, and for each argument a shape, such as `f32[2,3]`, and a file of its bytes. It prints the seconds of
//! compiling and of a run.

use std::error::Error;
use std::time::{Duration, Instant};
use std::{env, fs};

use simtpu::{CompileOptions, Literal, Shape, TpuBuffer, TpuClient, TpuExecutable};

const MIN_RUNS: usize = 9;
const MIN_TIME: Duration = Duration::from_millis(75);

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = env::args().skip(1).collect();
    let (program, arguments) = words.split_first().ok_or("run this through `make bench-interfaces`")?;
    let client = TpuClient::get("v5e:1x1")?;
    let mut buffers = Vec::new();
    for [shape, file] in arguments.as_chunks().0 {
        let shape: Shape = shape.parse()?;
        let (element, dims) = shape.element_type().zip(shape.dims()).ok_or("an argument is a tuple")?;
        let literal = Literal::from_bytes(element, dims, &fs::read(file)?)?;
        buffers.push(TpuBuffer::from_literal(&client.device(0)?, &literal)?);
    }

    let (program, start) = (fs::read(program)?, Instant::now());
    let executable = TpuExecutable::compile_mlir(&client, program, &CompileOptions::default())?;
    let (compiling, arguments, mut runs) = (start.elapsed(), Vec::from_iter(&buffers), Vec::new());
    let first = Instant::now();
    while runs.len() < MIN_RUNS || first.elapsed() < MIN_TIME {
        let start = Instant::now();
        executable.execute(&arguments)?.iter().try_for_each(TpuBuffer::block_until_ready)?;
        runs.push(start.elapsed());
    }
    runs.sort();
    println!("{} {}", compiling.as_secs_f64(), runs[runs.len() / 2].as_secs_f64());
    Ok(())
}
