//! HCL's operators. `None` means that the result cannot be known.

use hcl_edit::expr::{BinaryOperator, UnaryOperator};

use super::expression::{is_unknown, of};
use crate::tree::Node;

/// A whole number is written without a point.
pub(super) fn number(value: f64) -> Option<Node> {
    value.is_finite().then(|| {
        if value.fract() == 0.0 && value.abs() < 1e15 { of(value as i64) } else { of(value) }
    })
}

pub(super) fn unary(operator: UnaryOperator, value: &Node) -> Option<Node> {
    match operator {
        UnaryOperator::Not => Some(of(!value.as_bool()?)),
        UnaryOperator::Neg => number(-value.as_f64()?),
    }
}

pub(super) fn binary(operator: BinaryOperator, left: &Node, right: &Node) -> Option<Node> {
    use BinaryOperator::{
        And, Div, Eq, Greater, GreaterEq, Less, LessEq, Minus, Mod, Mul, NotEq, Or, Plus,
    };
    let numbers = || left.as_f64().zip(right.as_f64());
    match operator {
        Eq | NotEq => equal(left, right).map(|equal| of(equal == (operator == Eq))),
        And | Or => {
            // One known side can settle it.
            let settles = operator == Or;
            let sides = [left.as_bool(), right.as_bool()];
            if sides.contains(&Some(settles)) {
                Some(of(settles))
            } else {
                sides[0].and(sides[1]).map(of)
            }
        }
        Less => numbers().map(|(a, b)| of(a < b)),
        LessEq => numbers().map(|(a, b)| of(a <= b)),
        Greater => numbers().map(|(a, b)| of(a > b)),
        GreaterEq => numbers().map(|(a, b)| of(a >= b)),
        Plus => numbers().and_then(|(a, b)| number(a + b)),
        Minus => numbers().and_then(|(a, b)| number(a - b)),
        Mul => numbers().and_then(|(a, b)| number(a * b)),
        Div => numbers().and_then(|(a, b)| number(a / b)),
        Mod => numbers().and_then(|(a, b)| number(a % b)),
    }
}

/// Scalars compare as text, because variables are not converted to their declared types here.
pub(super) fn equal(left: &Node, right: &Node) -> Option<bool> {
    if is_unknown(left) || is_unknown(right) {
        return None;
    }
    match left.as_str().zip(right.as_str()) {
        Some((a, b))
            if a != b && !a.is_empty() && !b.is_empty() && (left.is_open() || right.is_open()) =>
        {
            None
        }
        Some((a, b)) => Some(a == b),
        None => Some(left == right),
    }
}
