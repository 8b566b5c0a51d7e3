//! The fuzz targets among the command's own readers.

use std::fs;

use simtpu_fuzz::{Form, Fuzzer};

use crate::harness::{Scratch, exits};

/// Gives each input to the command as the file `input`. It must end with a status, and not blame itself.
fn fuzz(name: &str, form: Form, samples: Vec<Vec<u8>>, scratch: &Scratch, arguments: &str) {
    Fuzzer { name, folder: env!("CARGO_TARGET_TMPDIR"), form, samples, rounds: 60 }.run(|bytes| {
        scratch.write("input", bytes);
        let output = scratch.capped(arguments).output().unwrap();
        let (status, text) = (output.status, String::from_utf8_lossy(&output.stderr));
        assert!(matches!(status.code(), Some(0 | 1)) && !text.contains("panicked"), "{status}: {text}");
        status.success()
    });
}

/// Saves an argument as `x/0.npy`.
fn with_argument() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("program", "x = f32[2,3] iota(), iota_dimension=1");
    exits(0, &mut scratch.simtpu("exec program --out x"));
    scratch
}

#[test]
fn fuzz_npy() {
    let scratch = with_argument();
    scratch.write("program", "x = f32[<=8,<=8] parameter(0)");
    let plain = fs::read(scratch.path("x/0.npy")).unwrap();
    let header = "{'descr': '>f4', 'fortran_order': True, 'shape': (3, 2), }";
    let unusual = [b"\x93NUMPY\x02\0", &(header.len() as u32).to_le_bytes()[..], header.as_bytes(), &[1; 24]].concat();
    fuzz("npy", Form::Bytes, vec![plain, unusual], &scratch, "exec program input --out out");
}

#[test]
fn fuzz_snapshot() {
    let sample = include_bytes!("samples/product.v1.snapshot.pb").into();
    fuzz("snapshot", Form::Proto, vec![sample], &Scratch::new(), "replay input");
}

/// The sample is `lambda x, unused: -x`, exported for two platforms by jax 0.10.2.
#[test]
fn fuzz_exported() {
    let sample = include_bytes!("samples/negate.exported").into();
    fuzz("exported", Form::Bytes, vec![sample], &with_argument(), "exec input x/0.npy x/0.npy --out out");
}
