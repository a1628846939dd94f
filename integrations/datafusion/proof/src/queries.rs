//! The workload: the 22 queries of TPC-H, and four that need more memory.

use tpchgen::q_and_a::queries;

/// The specification's validation parameters, but for query 11's fraction, which is for scale 0.5.
const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.0002",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

const LARGE: [(&str, &str); 4] = [
    (
        "sort",
        "select * from lineitem order by l_extendedprice, l_orderkey",
    ),
    (
        "pairs",
        "select l_orderkey, l_partkey, sum(l_quantity), count(*) from lineitem group by 1, 2",
    ),
    (
        "comments",
        "select l_comment, count(*) from lineitem group by 1",
    ),
    (
        "join",
        "select o_custkey, l_partkey, sum(l_extendedprice) s \
         from orders join lineitem on o_orderkey = l_orderkey group by 1, 2 order by s",
    ),
];

pub struct Query {
    pub name: String,
    pub sql: String,
}

pub fn all() -> Vec<Query> {
    let tpch = (1..).zip(PARAMETERS).map(|(number, parameters)| Query {
        name: format!("q{number}"),
        sql: fill(queries::query(number).expect("there are 22"), parameters),
    });
    let large = LARGE.map(|(name, sql)| Query {
        name: name.into(),
        sql: sql.into(),
    });
    tpch.chain(large).collect()
}

fn fill(template: &str, parameters: &str) -> String {
    // DataFusion takes no precision on an interval, and query 15's view becomes a `with` clause.
    let mut sql = template
        .replace("day (3)", "day")
        .replace("drop view revenue:s;", "")
        .replace("revenue:s", "revenue");
    if sql.contains("create view") {
        sql = sql
            .replace("create view", "with")
            .replace("total_revenue) as", "total_revenue) as (")
            .replacen(';', ")", 1);
    }
    let parameters: Vec<_> = parameters.split('|').collect();
    // Backwards, so that `:1` does not match the start of `:10`.
    for (index, value) in parameters.iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    sql
}
