//! Finds the values that may be computed as part of their user.

use cranelift_entity::SecondaryMap;
use lanefold_kernel::{Kernel, Op, Value};

#[derive(Clone, Copy, Default)]
enum Users {
    #[default]
    None,
    /// One, in the same stretch of code.
    Near(Value),
    Other,
}

pub struct Sinking {
    /// For each value, its stretch of code and its users. A store or any control flow ends a stretch.
    values: SecondaryMap<Value, (u32, Users)>,
    stretch: u32,
}

impl Sinking {
    pub fn new(kernel: &Kernel) -> Self {
        let mut this = Self { values: SecondaryMap::new(), stretch: 0 };
        this.values.resize(kernel.insts.len());
        this.block(kernel, &kernel.body, Vec::new());
        this
    }

    /// The one instruction that reads `value`, if no store or control flow comes between the two.
    pub fn only_user(&self, value: Value) -> Option<Value> {
        match self.values[value].1 {
            Users::Near(user) => Some(user),
            Users::None | Users::Other => None,
        }
    }

    fn block(&mut self, kernel: &Kernel, block: &[Value], yielded: Vec<Value>) {
        self.stretch += 1;
        for &value in block {
            let op = &kernel.insts[value].op;
            self.stretch += u32::from(matches!(op, Op::Loop(_) | Op::If(_)));
            self.values[value].0 = self.stretch;
            op.for_each_operand(|operand| {
                let (stretch, users) = &mut self.values[operand];
                let is_near = *stretch == self.stretch && matches!(users, Users::None);
                *users = if is_near { Users::Near(value) } else { Users::Other };
            });
            match op {
                Op::Store(_) => self.stretch += 1,
                Op::Loop(it) => self.block(kernel, &it.body, it.carried.iter().map(|it| it.next).collect()),
                Op::If(it) => {
                    self.block(kernel, &it.then, it.merged.iter().map(|it| it.then).collect());
                    self.block(kernel, &it.otherwise, it.merged.iter().map(|it| it.otherwise).collect());
                }
                _ => {}
            }
        }
        yielded.into_iter().for_each(|value| self.values[value].1 = Users::Other);
        self.stretch += 1;
    }
}
