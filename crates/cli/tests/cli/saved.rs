//! A program gives the same result however an editor, a shell or XLA has saved it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::harness::{Scratch, exits};

const HLO: &str = "x = s32[2,3] iota(), iota_dimension=1\nROOT y = s32[2,3] negate(x)\n";

const MLIR: &str = "func.func @main() -> tensor<2x3xi32> {
  %0 = stablehlo.iota dim = 1 : tensor<2x3xi32>
  %1 = stablehlo.negate %0 : tensor<2x3xi32>
  return %1 : tensor<2x3xi32>
}\n";

const DUMP: &str = r#"HloModule jit_f, is_scheduled=true, entry_computation_layout={()->s32[2,3]{0,1:T(2,128)}}

%fused_computation () -> s32[2,3] {
  %iota.1 = s32[2,3]{0,1:T(2,128)} iota(), iota_dimension=1, metadata={op_name="jit(f)/iota" source_file="C:\\é.py" source_line=3}
  ROOT %neg.2 = s32[2,3]{0,1:T(2,128)} negate(/*index=0*/s32[2,3]{0,1:T(2,128)} %iota.1)
}

ENTRY %main.3 () -> s32[2,3] {
  ROOT %fusion = s32[2,3]{0,1:T(2,128)} fusion(), kind=kLoop, calls=%fused_computation, backend_config={"flag_configs":[]}
}
"#;

fn result(name: &[u8], program: &[u8]) -> Vec<u8> {
    let (scratch, name) = (Scratch::new(), OsStr::from_bytes(name));
    fs::write(scratch.path("").join(name), program).unwrap();
    exits(0, scratch.simtpu("exec --out out --").arg(name));
    fs::read(scratch.path("out/0.npy")).unwrap()
}

#[test]
fn encodings_line_ends_and_comments_do_not_matter() {
    let expected = result(b"clean.hlo", HLO.as_bytes());
    for clean in [HLO, MLIR, DUMP] {
        let commented = format!("// caf\u{e9}\n\n{}", clean.replace('\n', " // ROOT z = {\n"));
        let windows = format!("\u{feff}{}", commented.replace('\n', "\r\n"));
        let forms: [Vec<u8>; 7] = [
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            windows.into(),
            commented.chars().map(|latin1| latin1 as u8).collect(),
            commented.replace('\n', "\r").into(),
            clean.replace(' ', "\u{a0}\t").into(),
            format!("{}\0", clean.trim_end()).into(),
        ];
        for form in forms {
            assert_eq!(result(b"program", &form), expected, "{}", form.escape_ascii());
        }
    }
}

#[test]
fn the_name_of_the_file_does_not_matter() {
    let expected = result(b"clean.mlir", MLIR.as_bytes());
    for name in [&b"my model (1).HLO.pb"[..], b"-x.npy", b"caf\xe9"] {
        assert_eq!(result(name, MLIR.as_bytes()), expected);
    }
}
