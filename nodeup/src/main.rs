fn main() -> std::process::ExitCode {
    nodeup::main()
}
