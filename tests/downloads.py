"""Made-up files in vendors' layouts."""

FIDELITY = """\
Account Number,Account Name,Symbol,Description,Quantity,Last Price,Last Price Change,Current Value
X1,Main,SPAXX**,HELD IN MONEY MARKET,,,,$1500.25,
X1,Main,XYZ,XYZ CORP,-200,$50.50,+$0.10,-$10100.00,
X1,Main,XYZ,XYZ CORP,10,$50.50,+$0.10,$505.00,
X1,Main, -XYZ260320P47.5,XYZ MAR 20 2026 $47.50 PUT,3,$1.80,-$0.05,$540.00,
X1,Main, -XYZ260320C20,XYZ MAR 20 2026 $20 CALL,1,$25.00,--,$2500.00,
X1,Main, -ABC260320C10,ABC MAR 20 2026 $10 CALL,1,$1.00,--,$100.00,
X1,Main,912828XX3,A BOND,10000,$98.50,--,$9850.00,
X1,Main,Pending Activity,,,,-$40.00,,
Total,,,,,,,$4855.25,

"A disclaimer, at length."
"Date downloaded Jan-02-2026 4:30 p.m ET"
"""


FLEX = """\
"ClientAccountID","CurrencyPrimary","FXRateToBase","AssetClass","Symbol","UnderlyingSymbol","Multiplier","Strike","Expiry","Put/Call","ReportDate","Quantity","MarkPrice","LevelOfDetail"
"U1","USD","1","STK","XYZ","","1","","","","20260102","100","50","SUMMARY"
"U1","USD","1","STK","XYZ","","1","","","","20260102","60","50","LOT"
"U1","USD","1","STK","XYZ","","1","","","","20251231","90","49","SUMMARY"
"U1","USD","1","OPT","XYZ   260320C00055000","XYZ","100","55","20260320","C","20260102","-2","1.25","SUMMARY"
"U1","EUR","1.1","STK","DEF","","1","","","","20260102","10","80","SUMMARY"
"U1","USD","1","FUT","ESH6","ES","50","","20260320","","20260102","1","6000","SUMMARY"
"ClientAccountID","CurrencyPrimary","ToDate","EndingCash"
"U1","BASE_SUMMARY","20260102","1220"
"U1","USD","20260102","1000"
"U1","EUR","20260102","200"
"""  # fmt: skip


TREASURY = (
    "Date,1 Yr,10 Yr,2 Yr,3 Mo,4 Mo,6 Mo\n01/05/2026,4,4,4,4,4,4\n01/02/2026,3.5,4.4,3.6,3.7,,3.6\n"
)
