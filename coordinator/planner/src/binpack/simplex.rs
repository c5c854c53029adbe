//! The revised simplex method for covering: the cheapest mix of columns that sums to at least 1 in
//! every row. Columns may be added between solves.
//!
//! Its results only guide the search, so rounding error can make a plan more expensive but never
//! invalid.

/// A gain or a pivot below this is taken for rounding error.
const TOLERANCE: f64 = 1e-9;

pub(super) struct Column {
    pub cost: f64,
    /// Row and amount.
    pub entries: Vec<(usize, f64)>,
}

pub(super) struct Cover {
    /// First a column for each row that takes away its excess, then the caller's.
    columns: Vec<Column>,
    /// For each row, the column in the basis and how much of it is used.
    basis: Vec<(usize, f64)>,
    /// The inverse of the basis, column by column.
    inverse: Vec<f64>,
    /// What covering each row adds to the cost.
    pub duals: Vec<f64>,
}

impl Cover {
    /// Starts from one column for each row, given as its cost and its amount in that row.
    pub fn new(singles: &[(f64, f64)]) -> Self {
        let rows = singles.len();
        let excess = (0..rows).map(|row| Column { cost: 0.0, entries: vec![(row, -1.0)] });
        let mut cover = Self {
            columns: excess.collect(),
            basis: Vec::new(),
            inverse: vec![0.0; rows * rows],
            duals: Vec::new(),
        };
        for (row, &(cost, amount)) in singles.iter().enumerate() {
            cover.columns.push(Column { cost, entries: vec![(row, amount)] });
            // Slightly unequal targets keep the method from cycling among equal solutions.
            cover.basis.push((rows + row, (1.0 + 1e-7 * (row + 1) as f64 / rows as f64) / amount));
            cover.inverse[row * rows + row] = 1.0 / amount;
            cover.duals.push(cost / amount);
        }
        cover
    }

    pub fn add(&mut self, column: Column) {
        self.columns.push(column);
    }

    pub fn cost(&self) -> f64 {
        self.basis.iter().map(|(column, used)| self.columns[*column].cost * used).sum()
    }

    /// Each of the caller's columns that is used, numbered from the first single, and how much.
    pub fn solution(&self) -> impl Iterator<Item = (usize, f64)> + '_ {
        let rows = self.basis.len();
        self.basis.iter().filter_map(move |(column, used)| Some((column.checked_sub(rows)?, *used)))
    }

    /// By what part of its cost a column is worth more than it costs.
    pub fn gain(&self, column: &Column) -> f64 {
        let worth: f64 = column.entries.iter().map(|(row, amount)| self.duals[*row] * amount).sum();
        if column.cost > 0.0 { worth / column.cost - 1.0 } else { worth }
    }

    /// Pivots until no column gains more than `enough`, or `work` reaches `until`.
    pub fn solve(&mut self, enough: f64, work: &mut u64, until: u64) {
        let rows = self.basis.len() as u64;
        let mut gainers: Vec<usize> = Vec::new();
        while *work < until {
            // The columns that gained at the last full scan are tried until none of them does.
            let full_scan = gainers.is_empty();
            if full_scan {
                gainers.extend(0..self.columns.len());
            }
            let (mut best, mut best_gain) = (None, 0.0);
            gainers.retain(|&index| {
                let column = &self.columns[index];
                *work += 1 + column.entries.len() as u64 / 2;
                let gain = self.gain(column);
                let gains = gain > if column.cost > 0.0 { enough } else { TOLERANCE };
                if gains && gain > best_gain {
                    (best, best_gain) = (Some(index), gain);
                }
                gains
            });
            match best {
                Some(column) if self.pivot(column) => *work += 20 + rows * rows / 5,
                None if !full_scan => {}
                _ => return,
            }
        }
    }

    fn pivot(&mut self, entering: usize) -> bool {
        let rows = self.basis.len();
        let column = &self.columns[entering];
        let mut direction = vec![0.0; rows];
        let mut reduced_cost = column.cost;
        for &(row, amount) in &column.entries {
            let of_row = &self.inverse[row * rows..][..rows];
            direction.iter_mut().zip(of_row).for_each(|(sum, it)| *sum += amount * it);
            reduced_cost -= self.duals[row] * amount;
        }
        let step = |row: usize| self.basis[row].1.max(0.0) / direction[row];
        let blocking = (0..rows).filter(|row| direction[*row] > TOLERANCE);
        let Some(leaving) = blocking.min_by(|a, b| step(*a).total_cmp(&step(*b))) else {
            return false;
        };
        let (step, pivot) = (step(leaving), direction[leaving]);
        self.basis.iter_mut().zip(&direction).for_each(|((_, used), it)| *used -= step * it);
        self.basis[leaving] = (entering, step);
        for (of_row, dual) in self.inverse.chunks_exact_mut(rows).zip(&mut self.duals) {
            let factor = of_row[leaving] / pivot;
            if factor != 0.0 {
                of_row.iter_mut().zip(&direction).for_each(|(it, along)| *it -= factor * along);
                of_row[leaving] = factor;
                *dual += reduced_cost * factor;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_cheapest_mix_and_the_price_of_each_row() {
        let mut cover = Cover::new(&[(10.0, 1.0), (10.0, 1.0)]);
        cover.add(Column { cost: 4.0, entries: vec![(0, 1.0), (1, 0.25)] });
        cover.add(Column { cost: 4.0, entries: vec![(0, 0.25), (1, 1.0)] });
        cover.add(Column { cost: 7.0, entries: vec![(0, 1.0), (1, 1.0)] });
        cover.solve(1e-9, &mut 0, u64::MAX);
        assert!((cover.cost() - 6.4).abs() < 1e-5);
        assert!(cover.duals.iter().all(|dual| (dual - 3.2).abs() < 1e-9));
        assert!(
            cover
                .solution()
                .all(|(column, used)| matches!(column, 2 | 3) && (used - 0.8).abs() < 1e-5)
        );
    }
}
