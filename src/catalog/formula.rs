//! Arithmetic over hardware counters.

use std::iter::Peekable;
use std::str::SplitWhitespace;

/// An expression of counters, numbers, `+ - * /` and parentheses.
#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    text: String,
    root: Term,
}

#[derive(Clone, Debug, PartialEq)]
enum Term {
    Number(f64),
    Counter(String),
    Operation(char, Box<[Term; 2]>),
}

type Tokens<'a> = Peekable<SplitWhitespace<'a>>;

/// The operators, from the loosest to the tightest.
const PRECEDENCE: [&str; 2] = ["+-", "*/"];

impl Formula {
    /// Reads a formula of the built-in table, where operators stand between spaces.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let spaced = text.replace('(', "( ").replace(')', " )");
        let mut tokens = spaced.split_whitespace().peekable();
        let root = expression(&mut tokens, 0)?;
        let text = text.to_owned();
        tokens.next().is_none().then_some(Formula { text, root })
    }

    /// The value of one counter.
    pub(super) fn counter(name: String) -> Self {
        Formula {
            text: name.clone(),
            root: Term::Counter(name),
        }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The Nsight names that it reads, each once.
    pub fn counters(&self) -> Vec<&str> {
        let (mut names, mut pending) = (Vec::new(), vec![&self.root]);
        while let Some(term) = pending.pop() {
            match term {
                Term::Counter(name) if !names.contains(&name.as_str()) => names.push(name),
                Term::Operation(_, operands) => pending.extend(operands.iter().rev()),
                _ => {}
            }
        }
        names
    }

    /// `None` unless every counter was measured. As in nvprof and ncu, a ratio of events that
    /// were measured and never happened (0 ÷ 0) is 0.
    pub(crate) fn evaluate(&self, value: &impl Fn(&str) -> Option<f64>) -> Option<f64> {
        self.root.evaluate(value)
    }
}

impl Term {
    fn evaluate(&self, value: &impl Fn(&str) -> Option<f64>) -> Option<f64> {
        let result = match self {
            Term::Number(number) => *number,
            Term::Counter(name) => value(name)?,
            Term::Operation(operator, operands) => {
                let (left, right) = (operands[0].evaluate(value)?, operands[1].evaluate(value)?);
                match operator {
                    '+' => left + right,
                    '-' => left - right,
                    '*' => left * right,
                    _ if left == 0.0 => 0.0,
                    _ => left / right,
                }
            }
        };
        result.is_finite().then_some(result)
    }
}

fn expression(tokens: &mut Tokens, level: usize) -> Option<Term> {
    let Some(operators) = PRECEDENCE.get(level) else {
        return operand(tokens);
    };
    let mut left = expression(tokens, level + 1)?;
    while let Some(operator) = tokens.next_if(|token| operators.contains(token)) {
        let right = expression(tokens, level + 1)?;
        left = Term::Operation(operator.parse().ok()?, Box::new([left, right]));
    }
    Some(left)
}

fn operand(tokens: &mut Tokens) -> Option<Term> {
    match tokens.next()? {
        "(" => expression(tokens, 0).filter(|_| tokens.next() == Some(")")),
        name if name.contains("__") => Some(Term::Counter(name.to_owned())),
        number => number.parse().ok().map(Term::Number),
    }
}
