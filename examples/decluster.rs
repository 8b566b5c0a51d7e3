//! Runs one program with and without partial declustering: the values are the same, and fewer are copied to the host.

use simtpu::{CompileOptions, CopyCounts, Literal, LocalClient, Platform, Result};

/// The host picks a page. The device works out where that page starts and ends, and the host needs both bounds.
///
/// Declustering clones the arithmetic onto the host, which has the page already and so need not wait for the device.
const PROGRAM: &str = r#"
    data = f32[16] parameter(0)
    request = s32[] parameter(1)
    page = s32[] abs(request), frontend_attributes={_xla_compute_type="host"}
    size = s32[] constant(4)
    start = s32[] multiply(page, size)
    end = s32[] add(start, size)
    values = f32[4] dynamic-slice(data, start), dynamic_slice_sizes={4}
    checksum = s32[] xor(start, end), frontend_attributes={_xla_compute_type="host"}
    ROOT results = (f32[4], s32[]) tuple(values, checksum)"#;

fn run(decluster: &str) -> Result<(Literal, CopyCounts)> {
    let client = LocalClient::new(&Platform::new(&[("decluster", decluster)])?);
    let executable = client.compile(PROGRAM, &CompileOptions::default())?;
    let data: Vec<_> = (0..16_u8).map(f32::from).collect();
    let data = client.literal_to_shaped_buffer(&Literal::vector(&data)?, 0)?;
    let request = client.literal_to_shaped_buffer(&Literal::scalar(-2), 0)?;
    let result = executable.run([data.lend(), request.lend()], &client.run_options())?;

    let (values, copies) = (client.shaped_buffer_to_literal(&result)?, executable.copy_counts()?);
    let CopyCounts { to_host, to_device, .. } = copies;
    println!("declustering {decluster:3}: {values:?} with {to_host} copies to the host and {to_device} to the device");
    Ok((values, copies))
}

pub fn main() -> Result<()> {
    let ((plain, plain_copies), (declustered, copies)) = (run("off")?, run("on")?);
    assert_eq!(plain, Literal::tuple([Literal::vector(&[8f32, 9., 10., 11.])?, Literal::scalar(8 ^ 12)]));
    assert_eq!(declustered, plain);
    assert!(copies.to_host < plain_copies.to_host && copies.to_device <= plain_copies.to_device);
    Ok(())
}
