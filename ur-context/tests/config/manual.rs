use ur_context::Config;

const MANUAL: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md"));

#[test]
fn the_manual_lists_exactly_the_variables_with_their_aliases_and_defaults() {
    let rows = MANUAL.lines().filter(|line| line.starts_with("| `ZECTX_") || line.starts_with("| `UR_L0_"));
    let cells = |row: &str| row.split('|').skip(1).take(3).map(|cell| cell.trim().replace('`', "")).collect();
    let documented: Vec<Vec<String>> = rows.map(cells).collect();

    let actual = Config::default().describe().into_iter().map(|setting| {
        let alias = setting.alias.unwrap_or_default();
        let is_regular = alias == setting.name.replace("UR_L0_", "SYCL_PI_LEVEL_ZERO_");
        vec![setting.name.to_owned(), if is_regular { "PI" } else { alias }.to_owned(), setting.value]
    });

    assert_eq!(documented, actual.collect::<Vec<_>>());
}
