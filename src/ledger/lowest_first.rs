//! A priority queue for items that mostly come in order. Those cost nothing to sort, where a heap would sift each.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

pub(super) struct LowestFirst<T> {
    in_order: VecDeque<T>,
    /// Each is below the last of `in_order`, as that was when it came.
    others: BinaryHeap<Reverse<T>>,
}

impl<T: Ord + Copy> LowestFirst<T> {
    pub fn new() -> Self {
        Self { in_order: VecDeque::new(), others: BinaryHeap::new() }
    }

    pub fn len(&self) -> usize {
        self.in_order.len() + self.others.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        if self.in_order.back().is_none_or(|&last| last <= item) {
            self.in_order.push_back(item);
        } else {
            self.others.push(Reverse(item));
        }
    }

    #[inline]
    pub fn peek(&self) -> Option<T> {
        self.lower_other().or(self.in_order.front().copied())
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        match self.lower_other() {
            Some(_) => self.others.pop().map(|Reverse(item)| item),
            None => self.in_order.pop_front(),
        }
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.in_order.iter().copied().chain(self.others.iter().map(|&Reverse(item)| item))
    }

    pub fn retain(&mut self, keep: impl Fn(T) -> bool) {
        self.in_order.retain(|&item| keep(item));
        self.others.retain(|&Reverse(item)| keep(item));
    }

    pub fn shrink_to_fit(&mut self) {
        self.in_order.shrink_to_fit();
        self.others.shrink_to_fit();
    }

    /// The lowest of `others`, if it is the lowest of all.
    #[inline]
    fn lower_other(&self) -> Option<T> {
        let &Reverse(other) = self.others.peek()?;
        self.in_order.front().is_none_or(|&first| other < first).then_some(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_heap() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut queue, mut model, disorder) = (LowestFirst::new(), BinaryHeap::new(), 1 << rng.u32(..10));
            for step in 0..2_000 {
                match rng.u32(..100) {
                    0 => {
                        queue.retain(|item| item % 3 > 0);
                        model.retain(|&Reverse(item)| item % 3 > 0);
                    }
                    1..45 => assert_eq!(queue.pop().map(Reverse), model.pop(), "seed {seed}"),
                    _ => {
                        let item = step + rng.u32(..disorder);
                        queue.push(item);
                        model.push(Reverse(item));
                    }
                }
                assert_eq!(
                    (queue.peek().map(Reverse), queue.len()),
                    (model.peek().copied(), model.len()),
                    "seed {seed}"
                );
            }
            assert_eq!(queue.iter().sum::<u32>(), model.iter().map(|item| item.0).sum::<u32>(), "seed {seed}");
        }
    }
}
