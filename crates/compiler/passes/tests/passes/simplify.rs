use expect_test::expect;
use simtpu_passes::simplify;

use crate::check;

#[test]
fn twins_merge_and_dead_code_goes() {
    check(
        simplify,
        "x = f32[2] parameter(0)
         a = f32[2] negate(x)
         dead = f32[2] abs(a)
         b = f32[2] negate(x)
         ROOT y = f32[2] add(a, b)",
        expect![[r#"
            p0 = f32[2] parameter(0)
            a = f32[2] negate(p0)
            ROOT y = f32[2] add(a, a)
        "#]],
    );
}

#[test]
fn only_integer_identities_go() {
    check(
        simplify,
        "i = s32[2] parameter(0)
         ones = s32[2] constant({1, 1})
         j = s32[2] multiply(ones, i)
         x = f32[2] convert(j)
         float_ones = f32[2] convert(ones)
         ROOT y = f32[2] multiply(x, float_ones)",
        expect![[r#"
            p0 = s32[2] parameter(0)
            x = f32[2] convert(p0)
            float_ones = f32[] constant(1)
            float_ones.1 = f32[2] broadcast(float_ones), dimensions={}
            ROOT y = f32[2] multiply(x, float_ones.1)
        "#]],
    );
}

#[test]
fn movement_folds_into_one_broadcast() {
    check(
        simplify,
        "x = f32[3] parameter(0)
         column = f32[3,1] broadcast(x), dimensions={0}
         wide = f32[3,8] broadcast(column), dimensions={0,1}
         tall = f32[8,3] transpose(wide), dimensions={1,0}
         split = f32[2,4,3] reshape(tall)
         ROOT y = f32[2,2,3] slice(split), slice={[0:2], [1:3], [0:3]}",
        expect![[r#"
            p0 = f32[3] parameter(0)
            ROOT y = f32[2,2,3] broadcast(p0), dimensions={2}
        "#]],
    );
}

#[test]
fn a_dot_absorbs_transposes_on_both_sides() {
    check(
        simplify,
        "x = f32[3,2] parameter(0)
         w = f32[3,4] parameter(1)
         xt = f32[2,3] transpose(x), dimensions={1,0}
         y = f32[2,4] dot(xt, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
         ROOT yt = f32[4,2] transpose(y), dimensions={1,0}",
        expect![[r#"
            p0 = f32[3,2] parameter(0)
            p1 = f32[3,4] parameter(1)
            ROOT yt = f32[4,2] dot(p1, p0), lhs_contracting_dims={0}, rhs_contracting_dims={0}
        "#]],
    );
}

#[test]
fn a_loop_sheds_idle_state_and_invariant_work() {
    check(
        simplify,
        "test { s = (s32[], s32[], f32[2], f32[2], f32[2]) parameter(0)
                i = s32[] get-tuple-element(s), index=0
                limit = s32[] get-tuple-element(s), index=1
                ROOT go = pred[] compare(i, limit), direction=LT }
         step { s = (s32[], s32[], f32[2], f32[2], f32[2]) parameter(0)
                i = s32[] get-tuple-element(s), index=0
                limit = s32[] get-tuple-element(s), index=1
                w = f32[2] get-tuple-element(s), index=2
                sum = f32[2] get-tuple-element(s), index=3
                unused = f32[2] get-tuple-element(s), index=4
                one = s32[] constant(1)
                next = s32[] add(i, one)
                square = f32[2] multiply(w, w)
                more = f32[2] add(sum, square)
                waste = f32[2] add(unused, more)
                ROOT t = (s32[], s32[], f32[2], f32[2], f32[2]) tuple(next, limit, w, more, waste) }
         x = f32[2] parameter(0)
         zero = s32[] constant(0)
         three = s32[] constant(3)
         s = (s32[], s32[], f32[2], f32[2], f32[2]) tuple(zero, three, x, x, x)
         end = (s32[], s32[], f32[2], f32[2], f32[2]) while(s), condition=test, body=step
         ROOT y = f32[2] get-tuple-element(end), index=3",
        expect![[r#"
            test {
              p0 = (s32[], f32[2], f32[2]) parameter(0)
              p0_0 = s32[] get-tuple-element(p0), index=0
              p0_1 = f32[2] get-tuple-element(p0), index=1
              p0_2 = f32[2] get-tuple-element(p0), index=2
              constant = s32[] constant(3)
              ROOT go = pred[] compare(p0_0, constant), direction=LT
            }
            step {
              p0 = (s32[], f32[2], f32[2]) parameter(0)
              p0_0 = s32[] get-tuple-element(p0), index=0
              p0_1 = f32[2] get-tuple-element(p0), index=1
              p0_2 = f32[2] get-tuple-element(p0), index=2
              one = s32[] constant(1)
              next = s32[] add(p0_0, one)
              more = f32[2] add(p0_1, p0_2)
              ROOT tuple = (s32[], f32[2], f32[2]) tuple(next, more, p0_2)
            }
            p0 = f32[2] parameter(0)
            zero = s32[] constant(0)
            square = f32[2] multiply(p0, p0)
            tuple = (s32[], f32[2], f32[2]) tuple(zero, p0, square)
            end = (s32[], f32[2], f32[2]) while(tuple), condition=test, body=step
            end_0 = s32[] get-tuple-element(end), index=0
            ROOT end_1 = f32[2] get-tuple-element(end), index=1
            end_2 = f32[2] get-tuple-element(end), index=2
        "#]],
    );
}

#[test]
fn effects_are_neither_merged_nor_dropped() {
    let module = simtpu_hlo::parse_text(
        "x = f32[] parameter(0)
         a = f32[2] rng(x, x), distribution=rng_normal
         b = f32[2] rng(x, x), distribution=rng_normal
         ROOT y = f32[] negate(x)",
    );
    let main = module.unwrap().main;
    assert_eq!(simplify(&main).unwrap(), *main);
}

#[test]
fn a_constant_index_picks_its_part_of_a_concatenation() {
    check(
        simplify,
        "x = f32[3] parameter(0)
         y = f32[2] parameter(1)
         both = f32[5] concatenate(x, y), dimensions={0}
         i = s32[] constant(-2)
         zero = s32[] constant(0)
         five = s32[] constant(5)
         is_negative = pred[] compare(i, zero), direction=LT
         wrapped = s32[] add(i, five)
         start = s32[] select(is_negative, wrapped, i)
         ROOT z = f32[2] dynamic-slice(both, start), dynamic_slice_sizes={2}",
        expect![[r#"
            p0 = f32[3] parameter(0)
            ROOT p1 = f32[2] parameter(1)
        "#]],
    );
}

#[test]
fn arithmetic_that_numerics_could_change_is_not_folded() {
    let module = simtpu_hlo::parse_text(
        "small = f32[] constant(1e-20)
         ROOT y = f32[] multiply(small, small)",
    );
    let main = module.unwrap().main;
    assert_eq!(simplify(&main).unwrap(), *main);
}

#[test]
fn the_start_of_a_sort_is_a_top_k() {
    check(
        simplify,
        "greater { a = f32[] parameter(0)
                   b = f32[] parameter(1)
                   i = s32[] parameter(2)
                   j = s32[] parameter(3)
                   ROOT first = pred[] compare(a, b), direction=GT, type=TOTALORDER }
         x = f32[2,64] parameter(0)
         at = s32[2,64] iota(), iota_dimension=1
         sorted = (f32[2,64], s32[2,64]) sort(x, at), dimensions={1}, to_apply=greater
         values = f32[2,64] get-tuple-element(sorted), index=0
         places = s32[2,64] get-tuple-element(sorted), index=1
         best = f32[2,5] slice(values), slice={[0:2],[0:5]}
         where = s32[1,4] slice(places), slice={[1:2],[1:5]}
         ROOT both = (f32[2,5], s32[1,4]) tuple(best, where)",
        expect![[r#"
            p0 = f32[2,64] parameter(0)
            best = (f32[2,5], s32[2,5]) topk(p0), k=5, largest=true
            best_0 = f32[2,5] get-tuple-element(best), index=0
            best_1 = s32[2,5] get-tuple-element(best), index=1
            where = s32[1,4] slice(best_1), slice={[1:2],[1:5]}
            ROOT tuple = (f32[2,5], s32[1,4]) tuple(best_0, where)
        "#]],
    );
}
