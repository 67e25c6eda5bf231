"""The tab's layout: complete at 80x24, and with more air once it is `roomy`."""

CSS = """
ReviewTab {
    layout: vertical;
    .fields { height: 1; padding: 0 1; }
    .fields Label { width: auto; padding-right: 1; color: $text-muted; }
    .fields Input { width: 1fr; height: 1; margin-right: 2; background: $panel; }
    .fields Input:focus { background: $primary 30%; }
    .fields #find { width: 21; margin-right: 0; }
    .fields #phrase { margin-right: 0; }
    .framed {
        width: 1fr; height: 1fr; border: round $foreground 25%;
        border-title-color: $foreground; border-subtitle-color: $foreground 65%;
    }
    .framed:focus { border: round $primary; border-title-style: bold reverse; }
    #page { height: 1fr; padding: 1 2; }
    #review-status { display: none; height: auto; padding: 0 1; }
    #glance, #head, #terms, #next { height: auto; padding: 0 1; }
    Board, RunView, #panes, #work { height: 1fr; }
    #findings { width: 39%; }
    #beside { width: 1fr; }
    #code { height: 8fr; }
    #why { height: 9fr; padding: 0 1; }
    #code:focus, #why:focus { height: 28fr; }
    #aside { layout: horizontal; height: 8; }
    .measured #aside { height: 10; }
    .reading #aside { height: 5; }
    .only-reading #aside { display: none; }
    RunView #aside:focus-within { height: 12; }
    #details, #runs { padding: 0 1; }
    #options { width: 41; height: 1; }
}
ReviewTab.roomy {
    padding: 1 1 0 1;
    #glance { margin: 1 0; }
    #page { padding: 2 6; }
    #head { margin-bottom: 1; }
    #next { margin-top: 1; }
    .framed { padding: 0 1; }
    .fields #find { width: 30; }
    #findings { width: 52; }
    #beside #code { height: 12fr; }
    #beside #why { height: 15fr; }
    #runs { margin-top: 1; }
    #work { layout: horizontal; }
    #work #aside { display: block; layout: vertical; width: 38%; height: 1fr; }
}
ReviewTab.roomy.tall #beside #code { height: 30fr; }
ReviewTab.ascii {
    .framed { border: ascii $foreground 25%; }
    .framed:focus { border: ascii $primary; }
}
"""
