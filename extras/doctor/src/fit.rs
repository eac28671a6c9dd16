//! Why an action is not proposed.

pub enum Unfit {
    /// It is for another kind of fault, or of machine, which is not worth saying.
    Irrelevant,
    Because(String),
}

pub type Fit = Result<(), Unfit>;

pub fn relevant_if(holds: bool) -> Fit {
    if holds {
        Ok(())
    } else {
        Err(Unfit::Irrelevant)
    }
}

pub fn require(holds: bool, otherwise: impl Into<String>) -> Fit {
    if holds {
        Ok(())
    } else {
        Err(Unfit::Because(otherwise.into()))
    }
}
