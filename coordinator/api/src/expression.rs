//! The CEL expressions that users write: kubelet settings, and selectors of devices.

use std::sync::LazyLock;

use kube_cel::KubeCelExt;
use kube_cel::cel::{Context, Program};
pub use kube_cel::cel::{ExecutionError, Value};

const MOST_OPERATORS: usize = 128;
const MOST_NESTING: usize = 8;

/// Parsing and evaluation recurse for each operator, and anyone who may create a ResourceClaim
/// chooses how often. These are bytes for each, with room for an unoptimised build.
const STACK_TO_PARSE: usize = 512 << 10;
const STACK_TO_EVALUATE: usize = 96 << 10;

static KUBERNETES: LazyLock<Context<'static>> = LazyLock::new(|| Context::default().with_all());

#[derive(Debug)]
pub struct Expression {
    program: Program,
    operators: usize,
}

fn with_stack<T>(operators: usize, each: usize, work: impl FnOnce() -> T) -> T {
    let bytes = (operators + 2) * each;
    stacker::maybe_grow(bytes, bytes, work)
}

impl Expression {
    pub fn compile(text: &str) -> Result<Self, String> {
        let depths = text.chars().scan(0usize, |depth, it| {
            *depth = (*depth + usize::from("([{".contains(it)))
                .saturating_sub(")]}".contains(it).into());
            Some(*depth)
        });
        let operators =
            text.matches(|it| "+-*/%.[({?!<>&|=".contains(it)).count() + text.matches("in").count();
        if operators > MOST_OPERATORS || depths.max() > Some(MOST_NESTING) {
            return Err(format!(
                "it has over {MOST_OPERATORS} operators, or brackets over {MOST_NESTING} deep"
            ));
        }
        let first_line = |error: &dyn std::fmt::Display| {
            error.to_string().lines().next().unwrap_or_default().to_owned()
        };
        let program = with_stack(operators, STACK_TO_PARSE, || Program::compile(text));
        Ok(Self { program: program.map_err(|error| first_line(&error))?, operators })
    }

    pub fn evaluate<'a>(
        &self,
        variables: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<Value, ExecutionError> {
        let mut scope = KUBERNETES.new_inner_scope();
        variables.into_iter().for_each(|(name, value)| scope.add_variable_from_value(name, value));
        with_stack(self.operators, STACK_TO_EVALUATE, || self.program.execute(&scope))
    }
}
