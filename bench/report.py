"""The results of one comparison, as Markdown."""

from collections import defaultdict
from statistics import median, median_low

from contenders import Contender
from measure import Measurement


class Results:
    def __init__(self) -> None:
        self.runs: dict[str, list[Measurement]] = defaultdict(list)
        self.speed_ratios: dict[str, list[float]] = defaultdict(list)  # keel's over each rival's, round by round
        self.peak_gflops = 0.0

    def speed(self, contender: Contender) -> float:
        return median(run.tokens_per_second for run in self.runs[contender.name])

    def memory(self, contender: Contender) -> int:
        # A first run may start a compiler, whose memory would count as its own.
        return median_low(run.peak_bytes for run in self.runs[contender.name])

    def table(self, contenders: list[Contender]) -> list[str]:
        lines = [
            f"| Program | Runs | Tokens/s | Share of {self.peak_gflops:.0f} GFLOP/s | Peak memory, GB |",
            "|---|--:|--:|--:|--:|",
        ]
        for contender in contenders:
            runs = self.runs[contender.name]
            share = median(run.gflops for run in runs) / self.peak_gflops
            cells = f"{len(runs)} | {self.speed(contender):.0f} | {share:.0%} | {self.memory(contender) / 1e9:.2f}"
            lines.append(f"| {contender.name} | {cells} |")
        return lines

    def ratios(self, subject: Contender, peers: list[Contender]) -> list[str]:
        lines = [
            f"- Speed: {median(ratios):.2f} times {rival} ({min(ratios):.2f} to {max(ratios):.2f})"
            for rival, ratios in self.speed_ratios.items()
        ]
        return lines + [
            f"- Memory: {self.memory(subject) / self.memory(peer):.2f} of {peer.name}"
            for peer in peers
            if peer.has_stock_malloc
        ]
