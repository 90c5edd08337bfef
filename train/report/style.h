#pragma once

#include <string_view>

namespace tessera::report {

inline constexpr std::string_view style_sheet = R"css(
:root {
  color-scheme: light dark;
  --page: #f6f6f3; --card: #fff; --ink: #1b1f27; --faint: #667080; --rule: #e5e6e6;
  --c0: #2f62d8; --c1: #d9640f; --c2: #12916a; --c3: #b13fb5; --c4: #d23b4e; --c5: #1590b0; --c6: #94800c; --c7: #6c7480;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #111419; --card: #1a1e26; --ink: #e7e9ee; --faint: #96a0b0; --rule: #2b313c;
    --c0: #74a0ff; --c1: #ffa35c; --c2: #45d0a1; --c3: #e08be4; --c4: #ff7d8c; --c5: #55cbe8; --c6: #dcc750; --c7: #aab2bf;
  }
}
.c0, .running { color: var(--c0) } .c1, .stopped { color: var(--c1) } .c2, .finished { color: var(--c2) }
.c3 { color: var(--c3) } .c4, .failed { color: var(--c4) } .c5 { color: var(--c5) } .c6 { color: var(--c6) }
.c7 { color: var(--c7) }

* { box-sizing: border-box; margin: 0 }
body {
  max-width: 1280px; margin: auto; padding: 40px 24px 56px; background: var(--page); color: var(--ink);
  font: 14px/1.5 Inter, system-ui, sans-serif; font-variant-numeric: tabular-nums; overflow-wrap: anywhere;
}
h1 { font-size: 30px; font-weight: 650; letter-spacing: -.02em; line-height: 1.2; color: var(--ink) }
h2 { margin: 36px 0 12px; font-size: 17px; font-weight: 650; letter-spacing: -.01em }
h3 { margin-right: auto; font-size: 14px; font-weight: 600 }
small, dt, .note { color: var(--faint); font-size: 12.5px; font-weight: 400; letter-spacing: 0 }
h2 small { margin-left: 8px }
.card { min-width: 0; padding: 14px 16px; background: var(--card); border: 1px solid var(--rule); border-radius: 10px }

.title { display: flex; flex-wrap: wrap; gap: 6px 14px; align-items: center }
.title small { margin-left: auto }
.state { padding: 1px 11px; border: 1.5px solid; border-radius: 20px; font-size: 12.5px; font-weight: 600 }
.bar { height: 6px; margin: 16px 0; border-radius: 3px; background: var(--rule); overflow: hidden }
.bar div { height: 100%; background: currentColor }
.error { margin-bottom: 16px; border-color: currentColor }
.facts { display: grid; grid-template-columns: auto 1fr; gap: 2px 16px; align-items: baseline }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 12px; margin-top: 22px }
.tiles .card { display: grid; grid-template-rows: 1fr auto auto }
.tiles b { display: block; font-size: 25px; font-weight: 620; letter-spacing: -.02em; line-height: 1.3 }
.latest { margin-top: 12px; padding-block: 6px; overflow-x: auto }
table { width: 100%; border-collapse: collapse; white-space: nowrap }
th, td { padding: 8px 0 8px 20px; text-align: right; font-size: 15px }
th:first-child { padding-left: 0; text-align: left; font-weight: 600 }
tr:first-child th { color: var(--faint); font-size: 12.5px; font-weight: 400 }
tr + tr { border-top: 1px solid var(--rule) }

.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(330px, 100%), 1fr)); gap: 12px }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(480px, 100%), 1fr)); gap: 12px }
.figures img { display: block; width: 100%; max-height: 80vh; object-fit: contain; margin-top: 10px }
.card > figcaption { display: flex; flex-wrap: wrap; gap: 0 12px; align-items: baseline; margin-bottom: 6px }
.key { font-size: 12px }
.key::before { content: ""; display: inline-block; width: 12px; margin: 0 5px 3px 0; border-top: 2.5px solid }
svg { display: block; width: 100%; overflow: visible }
svg text { fill: var(--faint); font-size: 11px; text-anchor: middle }
.figures svg text { font-size: 8.5px }
svg .y { text-anchor: end }
.grid { stroke: var(--rule); vector-effect: non-scaling-stroke }
polyline { fill: none; stroke: currentColor; stroke-width: 1.8; stroke-linejoin: round; vector-effect: non-scaling-stroke }
polygon { fill: currentColor; stroke: currentColor; stroke-width: .8; stroke-linejoin: round; opacity: .22 }
circle { fill: currentColor }
.strip rect { fill: transparent }
.strip g { display: none; pointer-events: none }
.strip:hover g { display: inline }
.strip text { fill: currentColor; font-weight: 600; stroke: var(--card); stroke-width: 4; paint-order: stroke }

.samples { display: grid; grid-template-columns: repeat(auto-fill, minmax(88px, 1fr)); gap: 12px }
.samples figure { min-width: 0 }
.samples img { display: block; width: 100%; border-radius: 5px; outline: 1px solid var(--rule); image-rendering: pixelated }
.samples figcaption { margin-top: 4px; color: var(--faint); font-size: 11px; line-height: 1.3 }
.lineup > div { display: grid; grid-template-columns: repeat(var(--columns), minmax(0, 112px)); gap: 8px; margin-top: 12px }
.lineup img { margin: 0 0 4px; border: 2.5px solid var(--mark, var(--rule)); border-radius: 6px }
.lineup figcaption { font-size: 11px; line-height: 1.3 }
.lineup small { display: block; color: var(--mark, var(--faint)); font-size: 11px }
.subject { --mark: var(--c0) } .right { --mark: var(--c2) } .wrong { --mark: var(--c4) }
.list { white-space: normal }
.list th, .list td { padding: 5px 16px 5px 0; text-align: left; font-size: 13px }
.list tr > :last-child { padding-right: 0; text-align: right; white-space: nowrap }
.audit { display: grid; gap: 12px; margin-top: 22px }
.audit .lineup { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(var(--columns) * 94px, 100%), 1fr)); gap: 8px 40px }
.audit img { display: block; width: 100% }
pre { columns: 300px; gap: 32px; font: 12.5px/1.55 ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; white-space: pre-wrap }
pre div { break-inside: avoid; padding-bottom: 8px }
pre b { color: var(--c0); font-weight: 400 }
)css";

}  // namespace tessera::report
