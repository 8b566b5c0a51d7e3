//! A whole program: its main function, and the boundary that hosts see.

use std::sync::Arc;

use simtpu_array::{ArrayShape, BufferShape, Commas, Shape, Tree};
use simtpu_status::{Result, ensure, invalid};

use crate::{Func, Grid, Sharding, Value};

/// A parameter whose memory the program may take over. Both are positions among leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Alias {
    pub parameter: usize,
    /// The result that takes its place, or `None` to leave the choice to the compiler.
    pub result: Option<usize>,
    /// Whether the caller must donate it.
    pub required: bool,
}

/// The leaves whose layout the compiler is to choose, by position. Others without one get the default.
#[derive(Clone, Debug, Default)]
pub struct OpenLayouts {
    pub parameters: Vec<usize>,
    pub results: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Module {
    pub name: String,
    /// Takes the leaves of `parameters`, and returns those of `result`. Its parameters carry their own shardings.
    pub main: Arc<Func>,
    pub parameters: Vec<Shape>,
    pub result: Shape,
    /// One per result leaf.
    pub result_shardings: Vec<Option<Arc<Sharding>>>,
    pub aliases: Vec<Alias>,
    pub open_layouts: OpenLayouts,
    pub grid: Grid,
}

impl Module {
    /// A program for one core, with an array per parameter, and a tuple as its result unless there is just one.
    pub fn new(main: Func) -> Self {
        let leaves =
            |values: &[Value]| -> Vec<Shape> { values.iter().map(|&v| main.shape(v).clone().into()).collect() };
        let result = <[Shape; 1]>::try_from(leaves(main.results())).map_or_else(Tree::Tuple, |[only]| only);
        Self {
            name: main.name().to_string(),
            parameters: leaves(main.parameters()),
            result,
            result_shardings: vec![None; main.results().len()],
            aliases: Vec::new(),
            open_layouts: OpenLayouts::default(),
            grid: Grid::SINGLE,
            main: Arc::new(main),
        }
    }

    /// The same boundary around another main function.
    #[must_use]
    pub fn with_main(&self, main: Func) -> Self {
        Self { main: Arc::new(main), ..self.clone() }
    }

    pub fn parameter_leaves(&self) -> impl Iterator<Item = &BufferShape> {
        self.parameters.iter().flat_map(Tree::leaves)
    }

    /// Checks that the boundary fits the main function. The builder has checked the rest.
    pub fn verify(&self) -> Result<()> {
        let (parameters, results) = (self.main.shapes(self.main.parameters()), self.main.shapes(self.main.results()));
        check_leaves("parameters", self.parameter_leaves().collect(), &parameters)?;
        check_leaves("results", self.result.leaves().collect(), &results)?;

        let sharding_count = self.result_shardings.len();
        ensure!(sharding_count == results.len(), "{} results have {sharding_count} shardings", results.len());
        for (sharding, shape) in self.result_shardings.iter().zip(&results) {
            sharding.iter().try_for_each(|sharding| sharding.check(shape))?;
        }

        let (mut donated, mut replaced) = (vec![false; parameters.len()], vec![false; results.len()]);
        let claim = |taken: &mut [bool], what: &str, index: usize| match taken
            .get_mut(index)
            .map(|t| std::mem::replace(t, true))
        {
            None => Err(invalid!("an alias names {what} {index}, which does not exist")),
            Some(true) => Err(invalid!("{what} {index} is aliased twice")),
            Some(false) => Ok(()),
        };
        self.aliases.iter().try_for_each(|alias| {
            claim(&mut donated, "parameter", alias.parameter)?;
            alias.result.map_or(Ok(()), |result| claim(&mut replaced, "result", result))
        })
    }
}

fn check_leaves(what: &str, declared: Vec<&BufferShape>, actual: &[&ArrayShape]) -> Result<()> {
    ensure!(
        declared.iter().map(|leaf| &leaf.array).eq(actual.iter().copied()),
        "the program declares {what} ({:#}), but has ({:#})",
        Commas(&declared),
        Commas(actual)
    );
    for leaf in declared {
        leaf.array.check_limits()?;
        ensure!(leaf.dynamic.axes().all(|axis| axis < leaf.array.rank()), "{leaf} has a dynamic axis beyond its rank");
        leaf.layout.iter().try_for_each(|layout| layout.check(&leaf.array))?;
    }
    Ok(())
}
