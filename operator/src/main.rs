fn main() -> std::process::ExitCode {
    muster_operator::main()
}
