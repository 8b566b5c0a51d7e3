use simtpu::ndarray::{Array3, Ix1, Ix3, IxDyn, s};
use simtpu::*;

use crate::harness::*;

#[test]
fn any_ndarray_view_makes_the_round_trip() -> Result<()> {
    let array = Array3::from_shape_fn((2, 3, 4), |(i, j, k)| (100 * i + 10 * j + k) as i16);
    for view in [array.view(), array.t(), array.slice(s![..;-1, 1.., ..;2]), array.slice(s![.., ..0, ..])] {
        let literal = Literal::from_ndarray(&view)?;
        assert_eq!(literal.as_ndarray::<i16, Ix3>()?, view);
        assert_eq!(literal.as_ndarray::<i16, IxDyn>()?.shape(), view.shape());
    }
    Ok(())
}

#[test]
fn a_wrong_type_rank_or_length_is_an_error() -> Result<()> {
    let matrix = Literal::from_slice(&[1, 2], &[0u8, 1])?;
    assert_fails(matrix.as_slice::<bool>(), "the literal is u8[1,2], not an array of pred");
    assert_fails(matrix.as_ndarray::<u8, Ix1>(), "not of rank 1");
    assert_fails(matrix.to_scalar::<u8>(), "not a scalar");
    assert_fails(matrix.clone().into_elements(), "not a tuple");
    assert_fails(Literal::tuple([matrix]).as_slice::<u8>(), "take its elements first");
    assert_fails(Literal::from_slice(&[3], &[1f32]), "f32[3] cannot be made of 1 values");
    assert_fails(Literal::from_slice::<f32>(&[usize::MAX, 0, 2], &[]), "too large");
    Ok(())
}

#[test]
fn every_kind_of_literal_survives_a_device() -> Result<()> {
    let leaves = [
        Literal::vector(&[true, false, true])?,
        Literal::scalar(bf16::from_f32(1.5)),
        Literal::vector(&[c128::new(1., -2.)])?,
        Literal::vector::<f64>(&[])?,
        Literal::from_slice(&[1, 2, 1, 1, 2, 1, 1, 2], &[1u16, 2, 3, 4, 5, 6, 7, 8])?,
        literal("s4[3] {-8, 0, 7}"),
        Literal::from_bytes(ElementType::TOKEN, &[], &[])?,
        Literal::tuple([]),
    ];
    let nested = Literal::tuple([Literal::tuple(leaves.clone()), Literal::scalar(7)]);
    let devices = TpuClient::new(&platform())?.local_devices();
    for literal in leaves.iter().chain([&nested]) {
        let buffer = TpuBuffer::from_literal(&devices[0], literal)?;
        assert_eq!(*buffer.shape(), literal.shape());
        assert_eq!(buffer.copy_to_device(&devices[3])?.to_literal()?, *literal);
    }
    assert_eq!(nested.into_elements()?[0].clone().into_elements()?[0].as_slice::<bool>()?, [true, false, true]);
    Ok(())
}

#[test]
fn types_without_a_rust_type_go_through_bytes() -> Result<()> {
    let narrow = Literal::from_bytes(ElementType::S4, &[3], &[0x08, 0x00, 0x07])?;
    assert_eq!((narrow.as_bytes()?, &narrow), (&[0xf8, 0, 7][..], &literal("s4[3] {-8, 0, 7}")));
    assert_fails(Literal::from_bytes(ElementType::BF16, &[2], &[0; 3]), "bf16[2] takes 4 bytes, not 3");
    assert_fails(Literal::from_bytes(ElementType::U8, &[usize::MAX, 2], &[]), "too large");
    Ok(())
}

#[test]
fn a_shape_is_an_array_or_a_tuple() -> Result<()> {
    let (tuple, array) = ("(f8e5m2[2,3], ())".parse::<Shape>()?, Shape::array(ElementType::F8E5M2, &[2, 3])?);
    assert_eq!(tuple.elements(), Some(vec![array.clone(), Shape::tuple([])]));
    assert_eq!((tuple.element_type(), tuple.dims(), tuple.is_dynamic()), (None, None, false));
    assert_eq!(
        (array.element_type(), array.elements(), array.minor_to_major()),
        (Some(ElementType::F8E5M2), None, None)
    );
    Ok(())
}
